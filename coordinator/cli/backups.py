"""Commands that save and restore a coordinator's state."""

import tarfile
from pathlib import Path
from typing import Annotated

import typer

from coordinator.cli.options import HomeOption, TokenOption, UrlOption
from potluck.client.http import Client
from potluck.coordinator_home import CoordinatorHome
from potluck.errors import PotluckError
from potluck.terminal import out
from potluck.units import format_size

FileArgument = Annotated[Path, typer.Argument(help="A tar archive.")]


def backup(
    file: FileArgument, home: HomeOption = None, url: UrlOption = None, token: TokenOption = None
) -> None:
    """Save all of a coordinator's state in one file. If it is running, jobs go on meanwhile."""
    if file.is_file() and file.stat().st_size and not tarfile.is_tarfile(file):
        raise PotluckError(f"{file} exists, and is not a backup. Give another name.")
    state = CoordinatorHome(home)
    if url is None and state.registry.exists() and not state.in_use:
        from coordinator.backup import save_stopped  # loads SQLAlchemy

        with state.occupied():
            save_stopped(state, file)
    else:
        Client.find(home, url, token).download("backup", file, private=True)
    out.print(
        f"Wrote {file} ({format_size(file.stat().st_size)}). It holds the coordinator's key: keep it private."
    )


def restore(file: FileArgument, home: HomeOption = None) -> None:
    """Unpack a backup into a new home."""
    from coordinator import backup  # loads SQLAlchemy

    state = CoordinatorHome(home)
    with state.occupied():
        backup.restore(file, state)
    out.print(
        f"Restored into {state.path}. Run `coordinator serve` on it, at the address that the devices know."
    )
