"""Opens text however it was saved."""

from __future__ import annotations

import codecs
from pathlib import Path
from typing import TextIO

from potluck.errors import PotluckError
from potluck.files import read_chunks


def open_text(path: Path) -> TextIO:
    """All kinds of line ending read as one."""
    return path.open(encoding=_encoding(path))


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(4096)
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in head:
        raise PotluckError("it is not a text file. Save it as UTF-8 text.")
    decoder, line, beyond_ascii = codecs.getincrementaldecoder("utf-8")(), 1, False
    try:
        for chunk in read_chunks(path):
            beyond_ascii |= not decoder.decode(chunk).isascii()
            line += chunk.count(b"\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        before = error.object[: error.start]
        if not beyond_ascii and before.isascii():
            return "cp1252"  # what Excel writes in western Europe and the Americas
        line += before.count(b"\n")
        raise PotluckError(f"line {line} is not UTF-8, though those above are. Save it as UTF-8.") from None
    return "utf-8-sig"
