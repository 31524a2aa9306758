"""Turns bytes into text."""

from __future__ import annotations

from pathlib import Path
from typing import TextIO

import charset_normalizer

from potluck.errors import PotluckError

# cp1252 is what Excel writes in western Europe and the Americas.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def open_text(path: Path) -> TextIO:
    """All kinds of line ending read as one."""
    return path.open(encoding=encoding_of(path))


def encoding_of(path: Path) -> str:
    with path.open("rb") as file:
        # Plain ASCII is the same in all of them, so the library is shown the first piece that is not.
        while (piece := file.read(1 << 20)).isascii() and piece and b"\0" not in piece:
            pass
        piece += b"" if b"\0" in piece else file.readline(1 << 20)
    found = charset_normalizer.from_bytes(piece, cp_isolation=_ENCODINGS, threshold=0.3, language_threshold=1)
    names = [name for match in found for name in match.could_be_from_charset]
    if not names or "\0" in str(found[0]):
        raise PotluckError("it is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return "utf-8-sig" if {"utf_8", "ascii"} & set(names) else names[0]
