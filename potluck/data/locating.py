"""From what a user wrote to files on this machine."""

from __future__ import annotations

import glob
import hashlib
import re
from pathlib import Path
from typing import Sequence

from potluck.data import fashion_mnist
from potluck.data.archives import files_in
from potluck.data.arrays import labels_beside
from potluck.data.formats import check_known, has_label_file
from potluck.data.remote import Shortcut, fetch, is_url
from potluck.errors import Code, PotluckError
from potluck.text import printable, suggest

_NAMED = {f"dataset:fashion-mnist/{split}": split for split in fashion_mnist.SPLITS}
_RANGE = re.compile(r"\{(\d{1,6})\.\.(\d{1,6})\}")


def locate(source: str, base: Path, downloads: Path | None = None) -> list[Path]:
    """The files and folders that make up the data. What a URL names is fetched into `downloads`."""
    return of_known_format(named_by(source, base, downloads))


def named_by(
    source: str, base: Path, downloads: Path | None = None, shortcut: Shortcut | None = None
) -> list[Path]:
    """Whatever is in them."""
    if source.startswith("dataset:"):
        if source not in _NAMED:
            raise PotluckError(f'there is no "{source}". {suggest(source, _NAMED)}')
        paths = [fashion_mnist.find(_NAMED[source])]
    elif is_url(source):
        assert downloads
        paths = [path for url in _expanded(source) for path in fetch(url, downloads, shortcut)]
    else:
        paths = [path for name in _expanded(source) for path in _matches(name, base)]
    return paths


def of_known_format(paths: list[Path]) -> list[Path]:
    """With the file of labels that lies beside one of samples."""
    for path in paths:
        try:
            if not path.is_dir():
                check_known(path.name)
                if len(paths) == 1 and has_label_file(path.name):
                    return [path, *filter(None, [labels_beside(path)])]
        except PotluckError as error:
            raise error.at(path) from None
    return paths


def locate_file(source: str, base: Path, downloads: Path) -> Path:
    paths = fetch(source, downloads) if is_url(source) else _matches(source, base)
    if len(paths) != 1 or not paths[0].is_file():
        raise PotluckError(f"{printable(source)} is not a file. Name one.")
    return paths[0]


def fingerprint(paths: Sequence[Path]) -> str:
    """It changes when a file is added, removed or written to."""
    digest = hashlib.sha256()
    for path in paths:
        for file in files_in(path) if path.is_dir() else [path]:
            status = file.stat()
            digest.update(repr((file, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


def _expanded(source: str) -> list[str]:
    """WebDataset's way to name shards: train-{000..099}.tar."""
    if not (span := _RANGE.search(source)):
        return [source]
    numbers = range(int(span[1]), int(span[2]) + 1)
    before, after = source[: span.start()], source[span.end() :]
    return [f"{before}{number:0{len(span[1])}}{after}" for number in numbers] or [source]


def _matches(source: str, base: Path) -> list[Path]:
    for name in (source, source.replace("\\", "/")):  # the job file may come from Windows
        if (path := base / Path(name).expanduser()).exists():
            return [path.absolute()]
        pattern = Path(glob.escape(str(base.absolute()))) / Path(name).expanduser()
        if matches := sorted(glob.glob(str(pattern))):
            return [Path(match) for match in matches]
    raise PotluckError(f"{printable(str(path))} does not exist. Check the path.", Code.NO_DATA)
