"""The `coordinator` commands. Only `serve` loads torch, so the others start quickly."""

from coordinator.cli import backups, exporting, fleet, jobs, serving, sweeps
from potluck.terminal import new_app

app = new_app("Train one PyTorch model on many volunteers' machines. Start with `coordinator demo`.")
for command in (serving.demo, serving.serve, fleet.invite):
    app.command()(command)
app.add_typer(fleet.invites, name="invites")
app.add_typer(fleet.devices, name="devices")
for job_command in (*jobs.COMMANDS, sweeps.sweep, exporting.export, backups.backup, backups.restore):
    app.command()(job_command)
