"""The `edge-agent` commands."""

import asyncio
import math
import platform
import re
from pathlib import Path
from typing import List, Optional

import typer
from rich.text import Text

from edge_agent.agent import Terms
from edge_agent.cli import changing, installation, serving, standing
from edge_agent.cli.doctor import examine
from edge_agent.cli.inspection import described, inspect_data
from edge_agent.cli.options import HOME, JSON, with_saved_options
from edge_agent.cli.own_code import print_code, print_log
from edge_agent.control import Control
from edge_agent.home import AgentHome
from edge_agent.link.short_calls import call_briefly
from edge_agent.running import keep_running
from edge_agent.settings import Settings, Wishes, parse_accelerators, parse_data
from potluck.data.options import Options
from potluck.errors import Code, PotluckError
from potluck.garbage import lasting_imports
from potluck.terminal import LOG_FORMAT, new_app, out, print_json, set_log_format, setting, split_commas, warn
from potluck.transport.address import Address
from potluck.transport.tokens import Token
from potluck.units import parse_duration
from protos.v1.device_pb2 import Hello

app = new_app("Lend this machine to a Potluck federation. The owner sends you the line to run.")
for _commands in (standing, changing, serving, installation):
    app.add_typer(_commands.app)

SCRIPT_JOB = typer.Argument(None, help="A job's name or id. By default, the latest that ran a script.")
_STOPPING_SECONDS = 30
_COLOURS = {"ok": "green", "failed": "bold red", "skipped": "dim"}


@app.command()
@with_saved_options(from_environment=True)
def join(
    wishes: Wishes,
    invite: Optional[str] = setting("invite", None, "From the owner. Without one, the owner approves you."),
    exit_when_idle: Optional[str] = setting(
        "exit-when-idle", None, "Exit once no job has been queued or running for this long, such as 2m."
    ),
    connect_timeout: str = setting(
        "connect-timeout", "30", "How long a first join tries to reach the coordinator."
    ),
    no_work: bool = typer.Option(False, "--no-work", help="Only join and save the options, and then exit."),
    log_format: str = LOG_FORMAT,
    home: Optional[Path] = HOME,
) -> None:
    """Join, and work until stopped. Options are saved, so a bare `join` goes on as before."""
    set_log_format(log_format)
    token, patience = Token.parse("invite", invite) if invite else None, parse_duration(connect_timeout)
    idle_limit = parse_duration(exit_when_idle) if exit_when_idle else math.inf
    state = AgentHome(home)
    with state.occupied():
        saved = _saved(state, wishes, token)
        state.drop_unsent(saved, settings := wishes.applied(saved))
        asyncio.run(keep_running(state, settings, Terms(token, patience, idle_limit, not no_work)))


@app.command()
def gossip(
    job: Path = typer.Argument(metavar="JOB.toml", help="The same job on every peer."),
    peers: Path = typer.Option(metavar="FILE", help="The YAML file that lists the nodes."),
    name: str = typer.Option(help="Which of the nodes this is."),
    data: Optional[List[str]] = typer.Option(
        None, metavar="NAME=PATH", help="This peer's data, for a job with local data. Also POTLUCK_DATA."
    ),
    output: Optional[Path] = typer.Option(
        None, "--output", "-o", help="A .safetensors or .pt file. By default, JOB-NAME.safetensors."
    ),
    accelerator: str = setting("accelerator", "auto", "auto, cpu, cuda:0 or mps."),
    threads: Optional[int] = setting("threads", None, "CPU threads for training.", min=1, max=1024),
    allow_code: Optional[List[str]] = typer.Option(
        None, metavar="PACKAGE", help="Let the job run this installed package. Also POTLUCK_ALLOW_CODE."
    ),
    allow_unsandboxed_models: bool = setting("allow-unsandboxed-models", False, "Run the job's TorchScript."),
    log_format: str = LOG_FORMAT,
    as_json: bool = JSON,
    _home: Optional[Path] = typer.Option(None, "--home", hidden=True),
) -> None:
    """Train a job with other peers and no coordinator, by averaging models in pairs."""
    set_log_format(log_format)
    chosen, *more = parse_accelerators(accelerator)
    if more or chosen == "all":
        raise PotluckError("a peer trains on one accelerator. Run a peer for each, under its own --name.")
    offers, packages = parse_data(split_commas(data, "data")), split_commas(allow_code, "allow-code")
    with lasting_imports():
        from edge_agent.cli.gossip.run import PeerOptions, run_peer  # loads torch

    summary = run_peer(
        job, peers, name, PeerOptions(offers, output, chosen, threads, packages, allow_unsandboxed_models)
    )
    if as_json:
        print_json(summary)


@app.command()
def health(home: Optional[Path] = HOME) -> None:
    """Exit with 0 if the agent is running and answers, for health checks. It need not be online."""
    state = AgentHome(home)
    found = Control(state).ask_status()
    if found is None:
        raise PotluckError(f"no agent is running in {state.path}. `edge-agent join` starts it.")
    out.print(found["state"])


@app.command()
def pause(home: Optional[Path] = HOME) -> None:
    """Hand in the work so far, and take no more until `resume`."""
    _set_paused(AgentHome(home), True)
    out.print("Paused, also after a restart. `edge-agent resume` goes on.")


@app.command()
def resume(home: Optional[Path] = HOME) -> None:
    """Take work again."""
    running = _set_paused(AgentHome(home), False)
    out.print("Resumed." if running else "No longer paused. `edge-agent join` starts the agent.")


@app.command()
def doctor(
    coordinator: Optional[str] = setting("coordinator", None, "Check this address, not the saved one."),
    accelerator: Optional[str] = setting("accelerator", None, "Check this accelerator, not the saved one."),
    as_json: bool = JSON,
    home: Optional[Path] = HOME,
) -> None:
    """Check this machine, then the way to the coordinator. The report holds no secret."""
    state, findings = AgentHome(home), []
    settings = state.settings() or Settings(coordinator="", name="")
    settings.coordinator = str(Address.parse(coordinator)) if coordinator else settings.coordinator
    settings.accelerator = accelerator or settings.accelerator
    for finding in examine(state, settings):
        findings.append(finding)
        if not as_json:
            result = f"{finding.result:<9}", _COLOURS[finding.result]
            out.print(Text.assemble(f"{finding.check:<11}", result, finding.detail))
    if as_json:
        print_json([finding._asdict() for finding in findings])
    if failed := [finding for finding in findings if finding.result == "failed"]:
        raise PotluckError(f"{failed[0].check}: {failed[0].detail}")


@app.command()
def inspect(
    path: str = typer.Argument(help="A file, a folder or a URL."),
    label: Optional[List[str]] = typer.Option(None, metavar="COLUMN", help="The label column of a table."),
    no_label: bool = typer.Option(False, "--no-label", help="The data is not meant to have labels."),
    column: Optional[List[str]] = typer.Option(None, help="Read only this column. Repeat it for more."),
    ignore: Optional[List[str]] = typer.Option(None, metavar="COLUMN", help="Leave this column out."),
    categorical: Optional[List[str]] = typer.Option(None, metavar="COLUMN", help="Its numbers are names."),
    header: Optional[str] = typer.Option(
        None, metavar="A,B,C", help="The columns of a table that has no header."
    ),
    classes: Optional[str] = typer.Option(
        None, metavar="A,B,C", help="The classes, if the labels leave a doubt."
    ),
    as_json: bool = JSON,
    _home: Optional[Path] = typer.Option(None, "--home", hidden=True),
) -> None:
    """Show what training would read there."""
    options = Options(
        form="none" if no_label else None,
        label=label or None,
        columns=column or None,
        ignore=ignore or [],
        categorical=categorical or [],
        header=header.split(",") if header else None,
        classes=classes.split(",") if classes else None,
    )
    try:
        found = inspect_data(path, options)
    except PotluckError as error:  # its advice is for a job file
        text = re.sub(r"\[data\] (label|ignore|categorical|classes|header(?! =))", r"--\1", str(error))
        text = text.replace('set task = "reconstruction"', "give --no-label")
        raise PotluckError(text + " Here, give --header A,B,C." * (error.code == Code.NO_HEADER)) from None
    if as_json:
        print_json(found)
    else:
        out.print("\n".join(described(found)))


@app.command()
def predict(
    model: Path = typer.Argument(help="A file or a folder from `coordinator export`."),
    inputs: List[str] = typer.Argument(metavar="INPUT...", help="Files, folders, texts, or samples in JSON."),
    output: Optional[Path] = typer.Option(None, "--output", "-o", help="Write a CSV file."),
    allow_code: Optional[List[str]] = typer.Option(
        None, metavar="PACKAGE", help="Let the model run this installed package. Also POTLUCK_ALLOW_CODE."
    ),
    as_json: bool = JSON,
    _home: Optional[Path] = typer.Option(None, "--home", hidden=True),
) -> None:
    """Use a trained model on raw samples."""
    with lasting_imports():
        from edge_agent.cli.predicting import predict_all  # loads torch

    predict_all(model, inputs, split_commas(allow_code, "allow-code"), output, as_json)


@app.command()
def logs(job: Optional[str] = SCRIPT_JOB, home: Optional[Path] = HOME) -> None:
    """Show what an owner's script has printed here. None of it leaves this device."""
    print_log(AgentHome(home), job)


@app.command()
def code(
    job: Optional[str] = typer.Argument(None, help="A job's name or id. Without one, all are listed."),
    output: Optional[Path] = typer.Option(
        None, "--output", "-o", help="Unpack its files into this new folder."
    ),
    as_json: bool = JSON,
    home: Optional[Path] = HOME,
) -> None:
    """Show which of the owner's code has run here, by hash and by file."""
    print_code(AgentHome(home), job, output, as_json)


@app.command()
def leave(home: Optional[Path] = HOME) -> None:
    """Leave the federation, and delete this device's key and cache. Your own data is not touched."""
    state = AgentHome(home)
    settings, control = state.joined(), Control(state)
    control.ask_to_stop()
    with state.occupied(wait=_STOPPING_SECONDS):
        try:
            call_briefly(state, settings, Hello.PURPOSE_LEAVE)
        except PotluckError as error:
            warn(f"the coordinator was not told, so it will list this device as offline: {error}")
        state.forget()
        control.clear()
    out.print(f"Left the federation at {settings.coordinator}. The key and the cache are deleted.")
    if any(state.own_code.glob("*/local-*")):
        out.print(f"What scripts have trained for this device alone stays in {state.own_code}.")


def _set_paused(home: AgentHome, paused: bool) -> bool:
    """Returns once a running agent has seen it, and whether there is one."""
    if not home.in_use:
        home.joined()
    control = Control(home)
    control.set_paused(paused)
    return control.ask_status() is not None


def _saved(home: AgentHome, wishes: Wishes, invite: Optional[Token]) -> Settings:
    saved = home.settings()
    if saved is None and "coordinator" not in wishes.values:
        raise PotluckError(
            "this device has not joined yet. Run the line from the owner, or give --coordinator HOST."
        )
    if saved and saved.pin and invite and invite.pin.hex() != saved.pin:
        raise PotluckError(
            f"this device belongs to the coordinator at {saved.coordinator}, and the invite is from another. "
            "Run `edge-agent leave` first, or give another --home to be in both."
        )
    return saved or Settings(coordinator="", name=platform.node() or "device")
