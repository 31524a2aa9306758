"""Folders as archives: packing one to send it, and unpacking one that nobody vouches for."""

from __future__ import annotations

import bz2
import gzip
import lzma
import os
import stat
import tarfile
import zipfile
from pathlib import Path, PureWindowsPath
from typing import IO, Any, Iterable, Iterator

from potluck.errors import PotluckError
from potluck.files import naming, read_chunks
from potluck.text import printable
from potluck.units import format_size

_ALWAYS_ALLOWED = 1_000_000_000
_LARGEST_RATIO = 100
_MOST_FILES = 5_000_000
_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__")


def is_clutter(name: str) -> bool:
    """What file managers and editors leave behind."""
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER


def files_in(folder: Path) -> Iterator[Path]:
    """In the same order on every system. Links are followed, but never round in a circle."""

    def walk(parent: Path, above: tuple[str, ...]) -> Iterator[Path]:
        if (real := os.path.realpath(parent)) not in above:
            with os.scandir(parent) as listing:
                entries = sorted(listing, key=lambda entry: (entry.name.casefold(), entry.name))
            for entry in entries:
                if is_clutter(entry.name):
                    continue
                if entry.is_dir():
                    yield from walk(parent / entry.name, (*above, real))
                elif entry.is_file():
                    yield parent / entry.name

    return walk(folder, ())


def packed(folder: Path, files: Iterable[Path] | None = None, top: str = "") -> Iterator[bytes]:
    """A tar archive that depends on the files' names and contents alone. By default it has them all."""
    for path in files_in(folder) if files is None else files:
        member = tarfile.TarInfo(f"{top or folder.name or 'data'}/{path.relative_to(folder).as_posix()}")
        member.size, sent = path.stat().st_size, 0
        yield member.tobuf(tarfile.PAX_FORMAT)
        for chunk in read_chunks(path):
            sent += len(chunk)
            yield chunk
        if sent != member.size:
            raise PotluckError(f"{path} changed while it was being sent. Try again.")
        if padding := -sent % tarfile.BLOCKSIZE:
            yield bytes(padding)
    yield bytes(2 * tarfile.BLOCKSIZE)


def check_expansion(archive: Path, size: int) -> None:
    limit = max(_ALWAYS_ALLOWED, _LARGEST_RATIO * archive.stat().st_size)
    if size > limit:
        raise PotluckError(
            f"it expands to more than {format_size(limit)}. An archive may expand to 1 GB, or "
            f"{_LARGEST_RATIO} times its size if that is more. Save the data without compression."
        )


def members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Each plain file with its name, which is safe to put under a folder."""
    total = 0
    listing = _zipped(archive) if archive.suffix.lower() == ".zip" else _tarred(archive)
    for number, (name, size, file) in enumerate(listing):
        path, total = PureWindowsPath(name), total + size  # this kind of path splits at both slashes
        if path.anchor or ".." in path.parts or file is None:
            raise PotluckError(
                f'its member "{printable(name, 100)}" is a link, or leads outside the archive. '
                "Pack plain files only."
            )
        check_expansion(archive, total)
        if number == _MOST_FILES:
            raise PotluckError(f"it holds over {_MOST_FILES:,} files. Split it.")
        if path.parts and not any(map(is_clutter, path.parts)):
            yield "/".join(path.parts), file


def _zipped(archive: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            if not member.is_dir():
                with zipped.open(member) as file:
                    linked = stat.S_ISLNK(member.external_attr >> 16)
                    yield member.filename, member.file_size, None if linked else file


def _tarred(archive: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    with tarfile.open(archive) as tar:
        while member := tar.next():
            tar.members = []  # type: ignore[attr-defined]  # or it remembers every header
            if not member.isdir():
                yield member.name, member.size, tar.extractfile(member) if member.isreg() else None
        # tarfile takes a missing or broken header for the end. A real end is a block of zeros.
        assert tar.fileobj
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise PotluckError("it is cut short. Copy or download it again.")


def unpack(archive: Path, folder: Path) -> None:
    for name, file in members(archive):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with naming(folder / name), (folder / name).open("wb") as target:
            while chunk := file.read(1 << 20):
                target.write(chunk)


def decompress(path: Path, target: Path) -> None:
    opener: Any = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}[path.suffix.lower()]
    with opener(path) as source, naming(target), target.open("wb") as file:
        while chunk := source.read(1 << 20):
            check_expansion(path, file.tell() + file.write(chunk))
