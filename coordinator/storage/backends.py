"""Opens the registry and the store, and makes sure that they belong together.

A coordinator deletes every blob that its registry does not name, so a wrong pair would destroy a store.
"""

import contextlib
import logging
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from coordinator.listening import Places
from coordinator.registry import Registry
from coordinator.storage.blobs import Store
from coordinator.storage.bucket import Bucket
from potluck.coordinator_home import CoordinatorHome
from potluck.data.remote import is_url, without_secrets
from potluck.errors import PotluckError
from potluck.units import count

log = logging.getLogger(__name__)

_GIVE_BOTH = "Give the --database and --store that were used together, or run `coordinator move`."


@contextlib.contextmanager
def opened(home: CoordinatorHome, places: Places) -> Iterator[tuple[Registry, Store]]:
    # The registry goes first, since its lock covers the store too.
    with contextlib.closing(open_registry(home, places.database)) as registry:
        store = open_store(home, places.store)
        pair(home, places, registry, store)
        (home.path / home.MOVE).unlink(missing_ok=True)  # what a move has copied is about to go out of date
        yield registry, store


def open_registry(home: CoordinatorHome, url: str | None) -> Registry:
    if (home.path / home.RESTORE).exists():
        raise PotluckError(f"a restore into {home.path} was cut off. Run `coordinator restore` again.")
    if url is None and not home.registry.exists():
        if home.moved_registry.exists():
            raise PotluckError(f"the registry has been moved out of {home.path}. Give its --database.")
        if any(home.blobs.glob("?" * 64)):
            raise PotluckError(
                f"{home.registry} is missing. Restore it, give --database, "
                f"or move {home.blobs} away to start afresh."
            )
    return Registry(url or home.registry)


def open_store(home: CoordinatorHome, url: str | None) -> Store:
    if url is None:
        return Store(home.blobs)
    if url.startswith("s3://"):
        return Store(home.bucket_copies, Bucket(url))
    if url.startswith("file:///"):
        return Store(Path(url2pathname(urlsplit(url).path)))
    if is_url(url) or re.match(r"\w{2,}:", url):  # a mistyped URL must not become a folder
        raise PotluckError(
            f"--store takes s3://BUCKET/PREFIX or a folder, not {without_secrets(url)}. "
            "The address of an S3 server goes in AWS_ENDPOINT_URL."
        )
    return Store(Path(url).expanduser().absolute())


def pair(home: CoordinatorHome, places: Places, registry: Registry, store: Store) -> None:
    """Labels the two if both are new."""
    ours, theirs, name = registry.metadata.label(), store.label(), registry.database.backend.name
    at_home = name == str(home.registry) and store.folder == home.blobs
    if ours == theirs and (ours or at_home):
        if ours and isinstance(store.shelf, Bucket):
            store.set_label(ours)  # keys that can only read are found out now
        return
    if ours and not theirs and not places.store and (store.digests() or registry.jobs.blobs_in_use()):
        raise PotluckError(f"{name} keeps its blobs elsewhere than in {home.path}. Give its --store.")
    if theirs or store.digests():
        raise PotluckError(f"{store.name} belongs to another registry than {name}. {_GIVE_BOTH}")
    if registry.jobs.blobs_in_use():
        raise PotluckError(f"the models and data of {name} are not in {store.name}. {_GIVE_BOTH}")
    if places.database and registry.metadata.is_empty() and _has_history(home):
        raise PotluckError(
            f"{name} is empty, and {home.path} has a registry of its own. "
            "Run `coordinator move` to carry it over, or give another --home to start afresh."
        )
    registry.metadata.set_label(label := secrets.token_hex(16))
    store.set_label(label)


def spare_if_out_of_step(registry: Registry, store: Store) -> None:
    """An older copy of a database has the right label, and would have the newest models deleted."""
    named, present = registry.jobs.blobs_in_use(), store.digests()
    if missing := named - present:
        log.warning(
            "%s lacks %s that the registry names. In case the registry is an older copy, the %s that it "
            "does not name will be kept. `coordinator backup` says what is missing",
            *(store.name, count(len(missing), "blob"), count(len(present - named), "blob")),
        )
        for digest in present - named:
            store.spare(digest)


def _has_history(home: CoordinatorHome) -> bool:
    if not home.registry.exists():
        return False
    with contextlib.closing(Registry(home.registry)) as own:
        return not own.metadata.is_empty()
