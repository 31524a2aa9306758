"""Files that a crash cannot leave half written."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import itertools
import logging
import os
import re
import secrets
import shutil
from pathlib import Path
from typing import BinaryIO, Iterator

log = logging.getLogger(__name__)

# The names of files that were being written when a process died.
LEFTOVER = r"\..+\.[0-9a-f]{8}\.tmp"
# Without it, Windows cuts a last byte of 0x1A off a file as soon as that is opened for writing.
_BINARY = getattr(os, "O_BINARY", 0)
WRITE_FAILURES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


def temporary_beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")


def named_like(folder: Path, pattern: str) -> list[Path]:
    """What we delete, we pick by the names that we give, since a user's files may lie beside ours."""
    return [path for path in folder.glob("*") if re.fullmatch(pattern, path.name)]


def delete(path: Path) -> None:
    """A folder goes whole, even if a script has taken its owner's rights to some of it away."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    path.chmod(0o700)
    for parent, folders, _ in os.walk(path):
        for folder in (Path(parent, name) for name in folders):
            if not folder.is_symlink():
                folder.chmod(0o700)
    shutil.rmtree(path)


def delete_named_like(folder: Path, pattern: str) -> None:
    for path in named_like(folder, pattern):
        delete(path)


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """The error of a write that finds no room names no file."""
    try:
        yield
    except OSError as error:
        if error.filename is None and error.errno in WRITE_FAILURES:
            error.filename = str(path)
        raise


@contextlib.contextmanager
def replacing(path: Path, *, private: bool = False, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends without an error."""
    temporary = temporary_beside(path)
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | _BINARY
    try:
        with naming(path), os.fdopen(os.open(temporary, flags, 0o600 if private else 0o666), "wb") as file:
            yield file
        (move_durably if durable else os.replace)(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def write_file(path: Path, content: bytes, *, private: bool = False, durable: bool = True) -> None:
    with replacing(path, private=private, durable=durable) as file:
        file.write(content)


def move_durably(source: Path, target: Path) -> None:
    _sync(source, os.O_RDWR)
    os.replace(source, target)
    if os.name == "posix":  # Windows cannot open a folder
        _sync(target.parent, os.O_RDONLY)


def move_aside(path: Path) -> None:
    names = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in itertools.count(1))
    log.info("moved the earlier %s to %s", path, path.rename(next(n for n in names if not n.exists())))


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags | _BINARY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_chunks(path: Path, size: int = 1 << 20, offset: int = 0) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        yield from iter(lambda: file.read(size), b"")


def hash_file(path: Path) -> str:
    digest = hashlib.sha256()
    for chunk in read_chunks(path):
        digest.update(chunk)
    return digest.hexdigest()
