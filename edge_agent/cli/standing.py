"""The commands that show a volunteer what her device has done, and give her the model."""

import asyncio
import math
from pathlib import Path
from typing import Any, Dict, Iterator, Optional

import typer

from edge_agent.budget import Ledger, Marks
from edge_agent.cli.options import HOME, JSON
from edge_agent.control import Control
from edge_agent.following import save_followed
from edge_agent.home import AgentHome
from edge_agent.link.visits import visiting
from edge_agent.settings import Settings
from edge_agent.traffic.meter import Meter
from potluck.data.locating import named_by
from potluck.data.remote import is_url
from potluck.errors import PotluckError, in_plain_words
from potluck.privacy.accounting import shown_epsilon
from potluck.terminal import out, print_json, warn
from potluck.text import printable
from potluck.units import count, format_duration, format_number, format_size
from protos.v1.device_pb2 import Credit, Standing

app = typer.Typer()
_PATIENCE = 3.0


@app.command()
def status(as_json: bool = JSON, home: Optional[Path] = HOME) -> None:
    """Show what this device is doing or why it is idle, its credit and traffic, and how the jobs stand."""
    state = AgentHome(home)
    found = Control(state).ask_status()
    settings = state.joined() if found is None else state.settings()
    if found is None:
        assert settings
        found = {
            "name": settings.name,
            "coordinator": settings.coordinator,
            "state": "stopped",
            "reason": "not running; `edge-agent join` starts it",
            "traffic": Meter(state, settings).usage._asdict(),
        }
    standing = _ask_standing(state) if settings and found["state"] != "offline" else None
    found["credit"] = _credit(standing.credit) if standing else None
    found["jobs"] = [_job(job) for job in standing.jobs] if standing else None
    found["options"] = settings.model_dump(exclude={"pin"}) if settings else None
    found["epsilon"] = _spent(state, settings) if settings else {}
    if as_json:
        print_json(found)
    else:
        out.print("\n".join(_lines(found, settings)))


@app.command()
def model(
    job: str = typer.Argument(help="A name or an id, as `edge-agent status` shows it."),
    output: Path = typer.Option(
        ..., "--output", "-o", help="A .safetensors, .pt or .onnx file; or a folder, for a Hub model."
    ),
    best: bool = typer.Option(False, "--best", help="The round with the best score, not the latest."),
    as_json: bool = JSON,
    home: Optional[Path] = HOME,
) -> None:
    """Save the model of a job that this device has helped to train."""
    name, number = save_followed(AgentHome(home), job, output, best)
    if as_json:
        print_json({"path": str(output), "round": number})
    else:
        out.print(f"Wrote the model of {name}, round {number}, to {output}.")


def _ask_standing(home: AgentHome) -> Optional[Standing]:
    async def ask() -> Standing:
        async with visiting(home) as visit:
            return await visit.standing()

    try:
        return asyncio.run(asyncio.wait_for(ask(), _PATIENCE))
    except (PotluckError, asyncio.TimeoutError):
        return None


def _spent(home: AgentHome, settings: Settings) -> Dict[str, Optional[float]]:
    """For each offer; None if that cannot be told."""
    spent: Dict[str, Optional[float]] = dict.fromkeys(settings.data, 0.0)
    for name, source in settings.data.items() if home.ledger.exists() else ():
        try:
            data = Marks.of(source, [] if is_url(source) else named_by(source, Path()))
            spent[name] = epsilon if math.isfinite(epsilon := Ledger(home.ledger).spent(data)) else None
        except (PotluckError, OSError) as error:
            warn(f'what "{name}" has spent is not known: {in_plain_words(error)}')
            spent[name] = None
    return spent


def _budget(spent: Optional[float], limit: float) -> str:
    if spent is None or not (spent or limit):
        return ""
    return f"; has spent an epsilon of {shown_epsilon(spent)}" + f", of at most {limit:g}" * bool(limit)


def _credit(credit: Credit) -> Dict[str, Any]:
    return {field.name: getattr(credit, field.name) for field in credit.DESCRIPTOR.fields}


def _job(job: Standing.Job) -> Dict[str, Any]:
    return {
        "id": printable(job.id),
        "name": printable(job.name),
        "state": printable(job.state),
        "rounds_done": job.rounds_done,
        "rounds": job.rounds,
        "best": {printable(name): value for name, value in job.best.items()},
        "credit": _credit(job.credit),
    }


def _lines(found: Dict[str, Any], settings: Optional[Settings]) -> Iterator[str]:
    yield f"{found['name']}, with the coordinator at {found['coordinator']}"
    yield found["reason"]
    yield ""
    yield f"Credit   {_earned(found['credit']) if found['credit'] else 'not known while it is out of touch'}"
    traffic = found["traffic"]
    used = f"{format_size(traffic['up'])} up and {format_size(traffic['down'])} down this month"
    yield f"Traffic  {'; '.join([used, *(_limits(settings) if settings else ())])}"
    for name, source in settings.data.items() if settings else ():
        budget = _budget(found["epsilon"][name], found["options"]["max_epsilon"])
        yield f"Offer    {name}={source}{budget}"
    if settings and settings.require_secure_aggregation:
        yield "Terms    your own data goes only to jobs with secure aggregation"
    for job in found["jobs"] or ():
        parts = [f"{job['state']}, {job['rounds_done']:,} of {count(job['rounds'], 'round')} done"]
        parts += [f"best {name} {format_number(value)}" for name, value in job["best"].items()]
        parts += [f"from here {_earned(job['credit'])}"]
        yield f"Job      {job['name']} ({job['id'][:8]}): {'; '.join(parts)}"


def _earned(credit: Dict[str, Any]) -> str:
    scored = f"scored a model {count(credit['scoring_passes'], 'time')}" if credit["scoring_passes"] else ""
    if not credit["updates"]:
        return scored or "nothing yet"
    work = count(credit["updates"], "update")
    if credit["samples"]:  # a private job hides them
        work += f" on {count(credit['samples'], 'sample')}"
    return f"{work}, in {format_duration(credit['train_seconds'])} of training"


def _limits(settings: Settings) -> Iterator[str]:
    for limit, words in (
        (settings.monthly_traffic, "a month"),
        (settings.max_upload, "a second up"),
        (settings.max_download, "a second down"),
    ):
        if limit:
            yield f"at most {format_size(limit)} {words}"
