"""The `edge-agent` commands."""

import asyncio
import platform
from pathlib import Path
from typing import Any, Dict, List, Optional

import typer

from edge_agent.agent import Agent
from edge_agent.home import AgentHome
from edge_agent.settings import Settings, parse_accelerators, parse_data
from potluck.errors import PotluckError
from potluck.terminal import new_app, setting, split_commas
from potluck.transport.address import Address
from potluck.transport.tokens import Token
from potluck.units import parse_duration

app = new_app("Lend this machine to a Potluck federation. The owner sends you the line to run.")

HOME = setting("home", None, "The agent's state folder.")


@app.command()
def join(
    coordinator: Optional[str] = setting("coordinator", None, "HOST[:PORT] of the coordinator."),
    invite: Optional[str] = setting("invite", None, "From the owner. Without one, the owner approves you."),
    name: Optional[str] = setting("name", None, "What the owner sees. By default, the host name."),
    data: Optional[List[str]] = typer.Option(
        None,
        metavar="NAME=PATH",
        help='Data to train on here. Repeat it for more; "none" withdraws all. Also POTLUCK_DATA.',
    ),
    accelerator: Optional[str] = setting("accelerator", None, "auto, cpu, cuda:0, mps, all, or a list."),
    threads: Optional[int] = setting("threads", None, "CPU threads for training.", min=1, max=1024),
    connect_timeout: str = setting(
        "connect-timeout", "30", "How long a first join tries to reach the coordinator."
    ),
    home: Optional[Path] = HOME,
) -> None:
    """Join, and work until stopped. Options are saved, so a bare `join` goes on as before."""
    token, patience = Token.parse("invite", invite) if invite else None, parse_duration(connect_timeout)
    offers = split_commas(data, "data")
    given = {
        "coordinator": str(Address.parse(coordinator)) if coordinator else None,
        "name": name,
        "data": parse_data(offers) if offers else None,
        "accelerator": ",".join(parse_accelerators(accelerator)) if accelerator else None,
        "threads": threads,
    }
    state = AgentHome(home)
    with state.occupied():
        settings = _merged(state, {key: value for key, value in given.items() if value is not None}, token)

        async def work() -> None:
            await Agent(state, settings, token).run(patience)

        asyncio.run(work())


def _merged(home: AgentHome, given: Dict[str, Any], invite: Optional[Token]) -> Settings:
    saved = home.settings()
    if saved is None and "coordinator" not in given:
        raise PotluckError(
            "this device has not joined yet. Run the line from the owner, or give --coordinator HOST."
        )
    if saved and saved.pin and invite and invite.pin.hex() != saved.pin:
        raise PotluckError(
            f"this device belongs to the coordinator at {saved.coordinator}, and the invite is from another. "
            "Run `edge-agent leave` first, or give another --home to be in both."
        )
    return Settings(**{"name": platform.node() or "device", **(saved.model_dump() if saved else {}), **given})
