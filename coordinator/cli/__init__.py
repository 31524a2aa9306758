"""The `coordinator` commands. Only `serve` loads torch, so the others start quickly."""

from collections.abc import Callable

from coordinator.cli import (
    backups,
    dashboard,
    demo,
    exporting,
    fleet,
    jobs,
    partitioning,
    serving,
    steering,
    sweeps,
)
from potluck.terminal import new_app

app = new_app("Train one PyTorch model on many volunteers' machines. Start with `coordinator demo`.")
for command in (demo.demo, serving.serve, dashboard.dashboard, fleet.invite):
    app.command()(command)
app.add_typer(fleet.invites, name="invites")
app.add_typer(fleet.devices, name="devices")
_OTHERS: tuple[Callable[..., None], ...] = (
    sweeps.sweep,
    exporting.export,
    partitioning.partition,
    backups.backup,
    backups.restore,
    backups.move,
    serving.identity,
    serving.health,
)
for job_command in (*jobs.COMMANDS, *_OTHERS):
    app.command()(job_command)
app.command("set")(steering.change)
app.command()(steering.delete)
