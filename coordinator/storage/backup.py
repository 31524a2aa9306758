"""Saves and restores the registry at one moment, the blobs that it names, and the identity."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from coordinator.identity import INVITE_FILE, Identity
from coordinator.listening import Places
from coordinator.registry import Registry
from coordinator.storage import backup_file
from coordinator.storage.backends import opened
from coordinator.storage.backup_file import REGISTRY, Gap, Index
from coordinator.storage.blobs import Store
from coordinator.storage.damage import assess
from potluck.coordinator_home import KEY_FILE, TOKEN_FILE, CoordinatorHome
from potluck.errors import DamagedError, PotluckError
from potluck.files import delete, hash_file, replacing

_KEYS = (KEY_FILE, TOKEN_FILE, INVITE_FILE)
_MEMBER = re.compile(rf"{REGISTRY}|identity/({'|'.join(_KEYS)})|blobs/[0-9a-f]{{64}}")


def archive(
    registry: Registry, store: Store, identity: Path, scratch: Path, partial: bool
) -> Iterator[bytes]:
    """Rounds go on meanwhile. Unless it may be `partial`, a blob that a job has lost stops it."""
    if not (identity / KEY_FILE).exists():
        raise PotluckError(f"the key is not in {identity}. Give its folder with --identity.")
    Identity.open(identity)  # refuses a damaged key
    with tempfile.TemporaryDirectory(dir=scratch) as folder, store.holding() as hold:
        index = Index(format=backup_file.FORMAT)
        with contextlib.closing(Registry(copy := Path(folder) / REGISTRY)) as snapshot:
            with store.unswept():
                snapshot.metadata.copy_from(registry.database, label=None)
                for digest in (digests := snapshot.jobs.blobs_in_use()):
                    hold.keep(digest)
            for damage in assess(snapshot, store, lost := store.lost(digests)):
                gap = Gap(needed=bool(damage.harm), message=damage.message)
                index.lacking.setdefault(damage.digest, gap).jobs += [damage.job_name] if damage.harm else []
            for digest in lost - index.lacking.keys():  # the jobs that need it are refused in their turn
                index.lacking[digest] = Gap(needed=False, message="a file of a sweep is missing or damaged.")
        if index.losses and not partial:
            raise DamagedError(index.losses[0])
        paths = {REGISTRY: copy, **{f"identity/{n}": identity / n for n in _KEYS if (identity / n).exists()}}
        index.files = {name: hash_file(path) for name, path in paths.items()}
        for digest in sorted(digests - index.lacking.keys()):
            index.files[f"blobs/{digest}"], paths[f"blobs/{digest}"] = digest, store.folder / digest
        yield from backup_file.chunks_of(index, paths)


def save_stopped(home: CoordinatorHome, places: Places, identity: Path, file: Path) -> None:
    home.empty_scratch()
    with opened(home, places) as (registry, store), replacing(file, private=True) as output:
        output.writelines(archive(registry, store, identity, home.scratch, partial=True))


def restore(file: Path, home: CoordinatorHome) -> Index:
    """Nothing enters the home until all of the backup has been checked. A restore that is cut off can be
    run again."""
    parts, marker = (home.identity, home.blobs, home.registry), home.path / home.RESTORE
    if not marker.exists() and any(path.exists() for path in parts):
        raise PotluckError(f"{home.path} has an identity, blobs or a registry already. Give a new --home.")
    home.empty_scratch()
    with tempfile.TemporaryDirectory(dir=home.scratch) as folder:
        index = _unpack(file, staged := CoordinatorHome(Path(folder)))
        home.write_json(home.RESTORE, {})
        for part in parts:
            delete(part)  # what an earlier try had put there
            (staged.path / part.name).rename(part)
    marker.unlink()
    return index


def _unpack(file: Path, staged: CoordinatorHome) -> Index:
    staged.identity.mkdir(mode=0o700)
    staged.blobs.mkdir()
    with backup_file.checked(file) as (tar, index):
        for member in tar:
            if member.isfile() and _MEMBER.fullmatch(member.name) and (source := tar.extractfile(member)):
                with replacing(staged.path / member.name, private=True) as target:
                    shutil.copyfileobj(source, target)
        if not all(
            p.exists() for p in (staged.registry, staged.identity / KEY_FILE, staged.identity / TOKEN_FILE)
        ):
            raise ValueError("it is cut short")
        with contextlib.closing(Registry(staged.registry)) as registry:
            for digest in Store(staged.blobs).lost(registry.jobs.blobs_in_use() - index.lacking.keys()):
                raise ValueError(f"the blob {digest[:12]} is missing or damaged")
    return index
