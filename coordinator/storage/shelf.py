"""Where blobs live: in a folder, or in a bucket. Every method blocks."""

import contextlib
import re
import shutil
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from potluck.files import replacing, write_file

DIGEST = re.compile("[0-9a-f]{64}")


class Shelf(Protocol):
    name: str

    def digests(self) -> set[str]: ...

    def sizes(self) -> dict[str, int]: ...

    def upload(self, digest: str, source: Path, *, working_copy: bool = False) -> None:
        """A `working_copy` is in the store's folder, or is about to be moved there."""

    def download(self, digest: str, target: Path) -> None:
        """Mends a working copy. Leaves it as it is if the blob is missing or damaged."""

    def delete(self, digest: str, spared: Callable[[str], bool]) -> None:
        """Asks `spared` at the last moment, so that a blob which is being written again stays."""

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, content: bytes) -> None: ...


class Folder(Shelf):
    """Its blobs are their own working copies. `sparing` is held while a blob is being spared."""

    def __init__(self, path: Path, sparing: threading.Lock) -> None:
        self.name, self._path, self._sparing = str(path), path, sparing

    def digests(self) -> set[str]:
        return {path.name for path in self._path.iterdir() if DIGEST.fullmatch(path.name)}

    def sizes(self) -> dict[str, int]:
        sizes = {}
        for digest in self.digests():
            with contextlib.suppress(FileNotFoundError):
                sizes[digest] = (self._path / digest).stat().st_size
        return sizes

    def upload(self, digest: str, source: Path, *, working_copy: bool = False) -> None:
        if not working_copy:
            with source.open("rb") as original, replacing(self._path / digest) as copy:
                shutil.copyfileobj(original, copy)

    def download(self, digest: str, target: Path) -> None:
        """There is no other copy."""

    def delete(self, digest: str, spared: Callable[[str], bool]) -> None:
        with self._sparing, contextlib.suppress(PermissionError):  # open on Windows
            if not spared(digest):
                (self._path / digest).unlink()

    def read(self, name: str) -> bytes | None:
        return path.read_bytes() if (path := self._path / name).exists() else None

    def write(self, name: str, content: bytes) -> None:
        write_file(self._path / name, content)
