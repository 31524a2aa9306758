"""The commands that install, upgrade and remove the agent."""

import json
import sys
from pathlib import Path
from typing import Any, List, Optional

import typer

from edge_agent.cli.options import HOME
from edge_agent.home import AgentHome
from edge_agent.install import lifecycle
from edge_agent.install.installation import Installation, edition_of
from edge_agent.install.service import Service
from potluck.errors import PotluckError
from potluck.terminal import out, print_output

app = typer.Typer()
service = typer.Typer(no_args_is_help=True)
app.add_typer(service, name="service", help="Run the agent in the background, and at start-up.")


@service.command("install")
def install_service(home: Optional[Path] = HOME) -> None:
    """Start the agent with its saved options, now and at start-up. It needs no administrator."""
    state = AgentHome(home)
    state.joined()
    made = Service(state)
    out.print(f"The agent is running. {made.install()}\nIts log is {made.log}.")


@service.command("remove")
def remove_service(home: Optional[Path] = HOME) -> None:
    """Stop the service, and no longer start it. The device stays in the federation."""
    state = AgentHome(home)
    found = Service(state)
    was_there = found.installed
    found.remove()
    out.print("The service is removed." if was_there else f"There is no service for {state.path}.")


@service.command("logs")
def service_logs(
    lines: int = typer.Option(50, min=1, help="How many of the last lines."), home: Optional[Path] = HOME
) -> None:
    """Show the end of the service's log."""
    found = Service(AgentHome(home))
    if not found.logs():
        raise PotluckError(f"there is no {found.log}. `edge-agent service install` starts a service.")
    print_output(b"".join(path.read_bytes() for path in found.logs()), lines)


@app.command()
def upgrade(home: Optional[Path] = HOME) -> None:
    """Install the coordinator's version of the agent, and restart the service. torch stays."""
    advice = "install the owner's version with pip, as before", "start a container of the new image"
    lifecycle.upgrade(_installation(*advice), AgentHome(home))


@app.command()
def uninstall(yes: bool = typer.Option(False, "--yes", help="Do not ask.")) -> None:
    """Leave the federation, and remove all that the installer made. Your own data is not touched."""
    installation = _installation(
        "run `edge-agent service remove`, `edge-agent leave` and `pip uninstall potluck-train`",
        "run `edge-agent leave`, and remove the container",
    )
    if not yes:
        if not sys.stdin.isatty():
            raise PotluckError("this leaves the federation, and coming back needs a new invite. Add --yes.")
        typer.confirm("Leave the federation and remove the agent? Coming back needs a new invite", abort=True)
    lifecycle.uninstall(installation)


@app.command(hidden=True)
def finish_install(
    context: typer.Context, wheel: Path, edition: str, options: Optional[List[str]] = typer.Argument(None)
) -> None:
    """An installer's second stage, once there is an environment to run it in."""
    root: Any = context.find_root()
    join = root.command.get_command(root, "join").make_context("join", list(options or ()), root)
    installation = Installation(wheel.parents[1])
    home = AgentHome(join.params["home"])
    lifecycle.finish_install(installation, edition_of(json.loads(edition)), wheel, home, options or ())


def _installation(with_pip: str, in_an_image: str) -> Installation:
    if found := Installation.running():
        return found
    raise PotluckError(
        f"an installer file did not make this agent, in {sys.prefix}, so it is left as it is. Instead, "
        f"{with_pip}. If it came in an image, {in_an_image}."
    )
