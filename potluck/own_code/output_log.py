"""The end of what an owner's code has printed."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import NamedTuple

_FILE_BYTES = 1_000_000
_OLDER, _CURRENT = "output.1.log", "output.log"


class OutputLog(NamedTuple):
    folder: Path

    def write(self, output: bytes) -> None:
        with (self.folder / _CURRENT).open("ab") as file:
            size = file.write(output) and file.tell()
        if size > _FILE_BYTES:
            (self.folder / _CURRENT).replace(self.folder / _OLDER)

    def read(self) -> bytes:
        output = b""
        for name in (_OLDER, _CURRENT):
            with contextlib.suppress(FileNotFoundError):
                output += (self.folder / name).read_bytes()
        return output
