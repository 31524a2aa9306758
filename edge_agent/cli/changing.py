"""The commands that change a device's options, whether or not its agent is running."""

import tempfile
from pathlib import Path
from typing import List, Optional

import typer

from edge_agent.cli.options import HOME, with_saved_options
from edge_agent.control import Control
from edge_agent.data.offers import LocalData, OfferError
from edge_agent.home import AgentHome
from edge_agent.link.short_calls import call_briefly
from edge_agent.settings import Amendment, Settings, Wishes, offer_name, parse_data
from potluck.data.remote import is_url
from potluck.errors import PotluckError
from potluck.terminal import out
from potluck.text import suggest
from protos.v1.device_pb2 import Hello

app = typer.Typer()


@app.command("set")
@with_saved_options(from_environment=False)
def change(wishes: Wishes, home: Optional[Path] = HOME) -> None:
    """Change options of `join`, also while the agent runs. The others stay as they are."""
    if wishes == Wishes():
        raise PotluckError("give an option to change, as in `edge-agent set --max-upload 1MB`.")
    _carry_out(AgentHome(home), wishes, "Changed")


@app.command()
def offer(
    offers: List[str] = typer.Argument(metavar="NAME=PATH...", help="The owner says which name to use."),
    home: Optional[Path] = HOME,
) -> None:
    """Offer data to train on here, beside what is offered already."""
    _carry_out(AgentHome(home), Wishes(data=Amendment(parse_data(offers))), "Offered")


@app.command()
def withdraw(names: List[str] = typer.Argument(metavar="NAME..."), home: Optional[Path] = HOME) -> None:
    """Stop offering some data. Work in hand is dropped, and the files are not touched."""
    state, names = AgentHome(home), [offer_name(name) for name in names]
    offered = state.joined().data
    for name in (name for name in names if name not in offered):
        advice = suggest(name, offered) if offered else "It offers none."
        raise PotluckError(f'this device offers no data "{name}". {advice}')
    _carry_out(state, Wishes(data=Amendment({}, names)), "Withdrawn")


def _carry_out(home: AgentHome, wishes: Wishes, done: str) -> None:
    saved = home.joined()
    _check(home, wishes, saved, wanted := wishes.applied(saved))
    if Control(home).ask_to_change(wishes):
        out.print(f"{done}. The agent has taken it up.")
        return
    with home.occupied():
        home.drop_unsent(saved, wanted)
        home.save(wanted)
    out.print(f"{done}. The agent is not running; `edge-agent join` starts it.")


def _check(home: AgentHome, wishes: Wishes, saved: Settings, wanted: Settings) -> None:
    """Here, so that a slip interrupts no work, and the volunteer sees what her data holds."""
    if wanted.coordinator != saved.coordinator:
        call_briefly(home, wanted, Hello.PURPOSE_CHECK)
    # A running agent fetches a URL within the volunteer's limits, and refuses a bad one itself.
    added = {
        name: source for name, source in wishes.data.added.items() if not (is_url(source) and home.in_use)
    }
    with tempfile.TemporaryDirectory() as downloads:
        try:
            LocalData(added, Path(downloads)).offers(wanted.trust.owner_code)
        except OfferError as error:
            raise PotluckError(error.cause) from None
