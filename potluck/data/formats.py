"""Picks the reader for each file, by its name."""

from __future__ import annotations

import contextlib
import csv
import importlib
import lzma
import tarfile
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Iterator

from potluck.data.images import is_image
from potluck.data.options import Options
from potluck.errors import PotluckError, first_line
from potluck.files import WRITE_FAILURES
from potluck.text import printable

if TYPE_CHECKING:
    from potluck.data.table import Table

KNOWN = "CSV, TSV, .xlsx, Parquet, JSON lines, text, .npz, .npy, IDX, or images in a folder or an archive"
COMPRESSED = (".gz", ".bz2", ".xz")
_FORMATS = {
    "archive": (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"),
    "npz": (".npz",),
    "npy": (".npy",),
    "delimited": (".csv", ".tsv", ".tab", ".psv", ".data", ".dat", ".train", ".test"),
    "spreadsheet": (".xlsx", ".xlsm", ".xls", ".ods"),
    "parquet": (".parquet", ".pq"),
    "json": (".jsonl", ".ndjson", ".json"),
    "text": (".txt", ".text", ".md"),
}
# Arrow takes 50 MB, so these are imported only when they are needed.
_TABLES = {"delimited": "delimited", "spreadsheet": "records", "json": "records", "parquet": "parquet"}
_DAMAGE = (
    *(OSError, EOFError, ValueError, RuntimeError, SyntaxError, tokenize.TokenError, csv.Error),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
)


def format_of(name: str) -> str | None:
    name = name.lower()
    for plain in (name, *(name[: -len(suffix)] for suffix in COMPRESSED if name.endswith(suffix))):
        for found, suffixes in _FORMATS.items():
            if plain.endswith(suffixes):
                return found
    return "idx" if ("idx" in name or "ubyte" in name) and not is_image(name) else None


def check_known(name: str) -> None:
    if format_of(name) is None and not is_image(name):
        raise PotluckError(f"this format cannot be read. Give {KNOWN}.")


def has_label_file(name: str) -> bool:
    return format_of(name) in ("npy", "idx")


def is_table(name: str) -> bool:
    return format_of(name) in _TABLES


def open_table(path: Path, options: Options) -> Table:
    found = format_of(path.name) if is_table(path.name) else "delimited"
    reader = importlib.import_module(f"potluck.data.{_TABLES[str(found)]}")
    table: Table = getattr(reader, f"open_{found}")(path, options)
    return table


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Libraries raise many kinds of error for a file that is damaged."""
    try:
        yield
    except PotluckError as error:
        raise error if str(error).startswith(name) else error.at(printable(name)) from None
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno in WRITE_FAILURES:
            raise  # of the spool, so no fault of the file
        mixed = isinstance(error, UnicodeError) or "UTF8" in str(error)
        problem = (
            "it mixes encodings. Save it as UTF-8" if mixed else f"{first_line(error)}. Copy or save it again"
        )
        raise PotluckError(f"{printable(name) or 'it'} cannot be read: {problem}.") from None
