"""The archive that holds a backup. docs/formats.md describes it."""

import contextlib
import hashlib
import json
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic import BaseModel

from potluck.coordinator_home import KEY_FILE
from potluck.errors import PotluckError, first_line
from potluck.files import read_chunks

FORMAT = 1
INDEX, REGISTRY, KEY = "backup.json", "registry.db", f"identity/{KEY_FILE}"
_DAMAGE = (tarfile.TarError, ValueError, KeyError, EOFError)


class Gap(BaseModel):
    """A blob that was missing or damaged before the backup was made."""

    needed: bool
    message: str
    jobs: list[str] = []  # those that need it


class Index(BaseModel):
    format: int
    files: dict[str, str] = {}  # the SHA-256 of each other member
    lacking: dict[str, Gap] = {}

    @property
    def losses(self) -> list[str]:
        return [gap.message for gap in self.lacking.values() if gap.needed]


def chunks_of(index: Index, paths: Mapping[str, Path]) -> Iterator[bytes]:
    text = index.model_dump_json().encode()
    yield from _member(INDEX, len(text), 0, iter([text]))
    for name, path in paths.items():
        yield from _member(name, path.stat().st_size, int(path.stat().st_mtime), read_chunks(path))
    yield bytes(2 * tarfile.BLOCKSIZE)


def _member(name: str, size: int, changed: int, content: Iterator[bytes]) -> Iterator[bytes]:
    member = tarfile.TarInfo(name)
    member.size, member.mtime, member.mode = size, changed, 0o600
    yield member.tobuf()
    yield from content
    yield bytes(-size % tarfile.BLOCKSIZE)


def is_backup(file: Path) -> bool:
    with contextlib.suppress(*_DAMAGE), tarfile.open(file) as tar:
        first = tar.next()
        content = tar.extractfile(first) if first and first.name == INDEX else None
        return bool(content and json.load(content).keys() <= Index.model_fields.keys())
    return False


def blobs_in(file: Path) -> set[str]:
    with contextlib.suppress(*_DAMAGE), tarfile.open(file) as tar:
        return {name.removeprefix("blobs/") for name in tar.getnames()}
    return set()


def key_hash(file: Path) -> str | None:
    """Which coordinator a backup is of. None if it is too damaged to tell."""
    with contextlib.suppress(*_DAMAGE), tarfile.open(file) as tar:
        return next((_hash(tar, member) for member in tar if member.name == KEY), None)
    return None


@contextlib.contextmanager
def checked(file: Path) -> Iterator[tuple[tarfile.TarFile, Index]]:
    """Its members have matched the index. A ValueError in the block also means that it is not whole."""
    try:
        if not tarfile.is_tarfile(file):
            raise ValueError("it is not a tar archive")
        with tarfile.open(file) as tar:
            content = tar.extractfile(INDEX) if INDEX in tar.getnames() else None
            if content is None:
                raise ValueError(f"it has no {INDEX}")
            if (fields := json.load(content))["format"] > FORMAT:
                raise PotluckError(f"{file} was written by a newer Potluck. Upgrade this one.")
            index, members = Index.model_validate(fields), {member.name: member for member in tar}
            for name, digest in index.files.items():
                if name not in members or _hash(tar, members[name]) != digest:
                    raise ValueError(f"its {name[:18]} is missing or damaged")
            yield tar, index
    except _DAMAGE as error:
        raise PotluckError(f"{file} is not a whole backup: {first_line(error).rstrip(':')}.") from None


def _hash(tar: tarfile.TarFile, member: tarfile.TarInfo) -> str | None:
    content = tar.extractfile(member) if member.isfile() else None
    return hashlib.file_digest(content, "sha256").hexdigest() if content else None  # type: ignore[call-overload]
