"""Commands that save, restore and move a coordinator's state."""

from pathlib import Path
from typing import Annotated

import typer

from coordinator.cli.options import (
    DatabaseOption,
    HomeOption,
    IdentityOption,
    StoreOption,
    TokenOption,
    UrlOption,
)
from coordinator.listening import Places
from coordinator.storage import backup_file
from potluck.client.http import Client
from potluck.coordinator_home import CoordinatorHome
from potluck.errors import PotluckError
from potluck.files import move_aside, move_durably, temporary_beside
from potluck.terminal import out, warn
from potluck.units import count, format_size

FileArgument = Annotated[Path, typer.Argument(help="A tar archive.")]


def backup(
    file: FileArgument,
    home: HomeOption = None,
    url: UrlOption = None,
    token: TokenOption = None,
    database: DatabaseOption = None,
    store: StoreOption = None,
    identity: IdentityOption = None,
) -> None:
    """Save all of a coordinator's state in one file. If it is running, jobs go on meanwhile."""
    if file.is_dir() or not file.parent.is_dir():
        raise PotluckError(f"cannot write {file}. Give the path of a file, in a folder that exists.")
    _check_replaceable(file)
    state, fresh = CoordinatorHome(home), temporary_beside(file)
    has_state = database or state.registry.exists() or state.moved_registry.exists()
    try:
        if url is None and has_state and not state.in_use:
            from coordinator.storage.backup import save_stopped  # loads SQLAlchemy

            with state.occupied():
                save_stopped(state, Places(database, store), identity or state.identity, fresh)
        else:
            Client.find(home, url, token).download("backup", fresh, private=True, partial=True)
        with backup_file.checked(fresh) as (_, index):
            # An older backup may hold the only copy of what is lost now.
            target = file.with_name(f"{file.stem}.partial{file.suffix}") if index.losses else file
        _check_replaceable(target, backup_file.key_hash(fresh))
        if index.lacking and target.exists() and index.lacking.keys() & backup_file.blobs_in(target):
            move_aside(target)
        move_durably(fresh, target)
    finally:
        fresh.unlink(missing_ok=True)
    if index.losses:
        jobs = sorted({name for gap in index.lacking.values() for name in gap.jobs})
        more = f" In all, {count(len(index.losses), 'blob')} of these jobs: {', '.join(jobs)}."
        raise PotluckError(
            f"{index.losses[0]}{more} So {file} was not written, and all else is in {target}. "
            "Once such a job is cancelled, it holds up no backup."
        )
    size = format_size(file.stat().st_size)
    out.print(f"Wrote {file} ({size}). It holds the coordinator's key: keep it private.")
    if index.lacking:
        out.print(f"It leaves out {count(len(index.lacking), 'lost blob')}, which no job needs to go on.")


def _check_replaceable(file: Path, key: str | None = None) -> None:
    if not (file.is_file() and file.stat().st_size):
        return
    if not backup_file.is_backup(file):
        raise PotluckError(f"{file} exists, and is not a backup. Give another name.")
    if key and backup_file.key_hash(file) not in (None, key):
        raise PotluckError(f"{file} is the backup of another coordinator. Give another name.")


def restore(file: FileArgument, home: HomeOption = None) -> None:
    """Unpack a backup into a new home."""
    from coordinator.storage import backup  # loads SQLAlchemy

    state = CoordinatorHome(home)
    with state.occupied():
        for digest, gap in backup.restore(file, state).lacking.items():
            if gap.needed:
                warn(f"{state.blobs / digest} was lost before this backup. {', '.join(gap.jobs)} needs it.")
    out.print(
        f"Restored into {state.path}. Run `coordinator serve` on it, at the address that the devices know."
    )


def move(
    database: DatabaseOption = None,
    store: StoreOption = None,
    from_database: Annotated[str | None, typer.Option(metavar="URL", help="If not the home's own.")] = None,
    from_store: Annotated[str | None, typer.Option(metavar="URL", help="If not the home's own.")] = None,
    home: HomeOption = None,
) -> None:
    """Move a stopped coordinator's state to another database, another store, or both."""
    from coordinator.storage import moving  # loads SQLAlchemy

    source, target = Places(from_database, from_store), Places(database or from_database, store or from_store)
    if source == target:
        raise PotluckError("there is nowhere to move to. Give a new --database, --store, or both.")
    state = CoordinatorHome(home)
    if state.in_use:
        raise PotluckError(f"a coordinator is already running in {state.path}. Stop it first.")
    with state.occupied():
        registry, blobs = moving.move(state, source, target)
    out.print(f"Moved. The registry is in {registry}, and the blobs are in {blobs}.")
    options = " and ".join(f"--{name}" for name, url in vars(target).items() if url)
    out.print(f"From now on, run `coordinator serve` with that {options}, and the same identity.")
    if target.store != source.store:
        out.print(f"The old blobs are still in {source.store or state.blobs}. Delete them once all is well.")
