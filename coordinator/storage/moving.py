"""Carries a stopped coordinator's state to another database or store.

Blobs go first, and then one transaction fills and labels the new registry. Until then the old places
work as before. If it is cut off at any point, the same command finishes it.
"""

import contextlib
import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rich.progress import track

from coordinator.listening import Places
from coordinator.registry import Registry
from coordinator.storage.backends import open_registry, open_store, pair
from coordinator.storage.blobs import LostBlobError, Store
from coordinator.storage.damage import assess
from potluck.coordinator_home import CoordinatorHome
from potluck.errors import DamagedError, OutageError, PotluckError
from potluck.terminal import err

_COPIES_AT_ONCE = 8
_WAITS = (0.2, 0.5, 1, 2, 4, 8)


def move(home: CoordinatorHome, source: Places, target: Places) -> list[str]:
    """Returns where the registry and the blobs are now."""
    plan = home.read_json(home.MOVE)
    if not (plan or source.database or home.registry.exists()):
        if home.moved_registry.exists():
            raise PotluckError(f"{home.path} has been moved already. To move it on, give --from-database.")
        raise PotluckError(f"there is no registry in {home.path}. Give its --home, or --from-database.")
    with contextlib.ExitStack() as stack:

        def registry(url: str | None) -> Registry:
            return stack.enter_context(contextlib.closing(open_registry(home, url)))

        new, new_store = registry(target.database), open_store(home, target.store)
        names = [new.database.backend.name, new_store.name]
        label = plan["label"] if plan and plan["to"] == names else secrets.token_hex(16)
        if new.metadata.label() != label:
            old = new if source.database == target.database else registry(source.database)
            old_store = open_store(home, source.store)
            pair(home, source, old, old_store)
            if new is not old and not new.metadata.is_empty():
                raise PotluckError(f"{new.database.backend.name} is not empty. Give a new database.")
            home.write_json(home.MOVE, {"label": label, "to": names})
            if new_store.name != old_store.name:
                _copy_blobs(old, old_store, new_store)
            new.metadata.set_label(label) if new is old else new.metadata.copy_from(old.database, label)
        _patiently(lambda: new_store.set_label(label))
    if target.database and not source.database:
        for ending in ("-wal", "-shm", ""):  # the first two remain while a dashboard has it open
            with contextlib.suppress(FileNotFoundError):
                Path(f"{home.registry}{ending}").replace(f"{home.moved_registry}{ending}")
    (home.path / home.MOVE).unlink()
    return names


def _copy_blobs(registry: Registry, source: Store, target: Store) -> None:
    digests = registry.jobs.blobs_in_use()
    if target.label() or target.digests() - digests:
        raise PotluckError(f"{target.name} holds other blobs. Give a new prefix or folder.")

    def copy(digest: str) -> None:
        try:
            _patiently(lambda: target.copy_in(source.path(digest), digest))
        except LostBlobError:
            if (worst := assess(registry, source, [digest])[0]).harm:
                raise DamagedError(worst.message) from None

    with ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
        copies = pool.map(copy, sorted(digests))
        for _ in track(copies, "copying", len(digests), console=err, disable=not err.is_terminal):
            pass


def _patiently(write: Callable[[], None]) -> None:
    """S3 answers a few requests with an error even when it is well, and expects them to be sent again."""
    for seconds in _WAITS:
        with contextlib.suppress(OutageError):
            return write()
        time.sleep(seconds)
    return write()
