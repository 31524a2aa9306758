"""Picks the reader for each file and folder."""

from __future__ import annotations

import csv
import errno
import lzma
import tarfile
import tempfile
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Callable, Iterator, Sequence

from potluck.data.archives import files_in, unpack
from potluck.data.arrays import label_names, read_idx, read_npy, read_npz
from potluck.data.delimited import read_delimited
from potluck.data.folders import innermost, is_image, one_split, read_image_folder
from potluck.data.reading import Part, Reading
from potluck.data.text import read_json_lines, read_plain_text
from potluck.data.webdataset import is_webdataset, read_webdataset
from potluck.errors import PotluckError, first_line
from potluck.text import printable

Reader = Callable[[Path, Reading], Iterator[Part]]
_KNOWN = ".npz, .npy, IDX, CSV, TSV, Parquet, a folder of images, WebDataset .tar, .txt or .jsonl"
_DAMAGE = (
    *(OSError, EOFError, ValueError, RuntimeError, SyntaxError, tokenize.TokenError, csv.Error),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
)


def _read_parquet(path: Path, reading: Reading) -> Iterator[Part]:
    from potluck.data.parquet import read_parquet  # Arrow takes 50 MB, so only when it is needed

    return read_parquet(path, reading)


def _read_archive(path: Path, reading: Reading) -> Iterator[Part]:
    if is_webdataset(path):
        yield from read_webdataset(path, reading)
        return
    with tempfile.TemporaryDirectory(dir=reading.scratch) as folder:
        unpack(path, Path(folder))
        yield from _read_folder(Path(folder), reading, unpacked=True)


_READERS: dict[tuple[str, ...], Reader] = {
    (".npz",): read_npz,
    (".npy",): read_npy,
    (".csv", ".tsv", ".tab"): read_delimited,
    (".parquet", ".pq"): _read_parquet,
    (".jsonl", ".ndjson"): read_json_lines,
    (".txt", ".text", ".md"): read_plain_text,
    (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"): _read_archive,
}


def _reader(name: str) -> Reader | None:
    name = name.lower()
    by_suffix = next((reader for suffixes, reader in _READERS.items() if name.endswith(suffixes)), None)
    return by_suffix or (read_idx if ("idx" in name or "ubyte" in name) and not is_image(name) else None)


def check_known(name: str) -> None:
    if _reader(name) is None:
        raise PotluckError(f"this format cannot be read. Give {_KNOWN}.")


def has_label_file(name: str) -> bool:
    return _reader(name) in (read_npy, read_idx)


def _read_folder(folder: Path, reading: Reading, unpacked: bool = False) -> Iterator[Part]:
    def is_data(name: str) -> bool:
        return _reader(name) not in (None, None if reading.targets == "tokens" else read_plain_text)

    folder, files = innermost(folder, reading, is_data), []
    for path in files_in(folder):
        if is_image(path.name) and reading.targets != "tokens":
            return read_image_folder(folder, reading)
        if _reader(path.name):
            files.append(path)
    # Text beside other data is its read-me or its licence.
    files = [path for path in files if _reader(path.name) is not read_plain_text] or files
    files = one_split(files, reading) or files
    if not files:
        raise PotluckError(f"it holds no data. Give {_KNOWN}.")
    for path in files:
        if unpacked and _reader(path.name) is _read_archive:
            # Each layer could multiply the size, so what is inside must be stored as it is.
            with path.open("rb") as file:
                plain = file.read(262)[257:] == b"ustar"
            if not (plain and is_webdataset(path)):
                raise PotluckError(
                    f"{printable(path.name)} is an archive in an archive or folder. Unpack it."
                )
    return read_parts(files, reading)


def read_parts(paths: Sequence[Path], reading: Reading) -> Iterator[Part]:
    labels = {(p.parent, name) for p in paths if has_label_file(p.name) for name in label_names(p.name)}
    for path in paths:
        if (path.parent, path.name.lower()) in labels:
            continue
        name = printable(path.name)
        try:
            if not path.is_dir():
                check_known(path.name)
            reader = _read_folder if path.is_dir() else _reader(path.name)
            assert reader
            yield from reader(path, reading)
        except PotluckError as error:
            raise error.at(name) from None
        except _DAMAGE as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise PotluckError(
                f"{name} cannot be read: {first_line(error)}. Copy or save it again."
            ) from None
