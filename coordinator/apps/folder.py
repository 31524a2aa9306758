"""Where a ServerApp runs. It outlasts a crash, so what the app has saved is kept even if a replay fails."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from potluck.data.archives import is_clutter, packed
from potluck.own_code.output_log import OutputLog
from potluck.own_code.workplace import Workplace


class Folder(NamedTuple):
    path: Path

    @property
    def workplace(self) -> Path:
        return self.path / "run"

    @property
    def caught_up(self) -> Path:
        """It exists once this run has come as far as any before it."""
        return self.path / "caught-up"

    @property
    def log(self) -> OutputLog:
        return OutputLog(self.path)

    def mark_given(self) -> None:
        """The app's own files get the time zero, which tells them from those that it writes."""
        for path in self._files():
            os.utime(path, (0, 0))

    def pack_written(self, archive: Path) -> None:
        written = [path for path in self._files() if path.stat().st_mtime]
        with archive.open("wb") as file:
            file.writelines(packed(self._code, written, "files"))

    @property
    def _code(self) -> Path:
        return Workplace(self.workplace, None, [], {}).code

    def _files(self) -> Iterator[Path]:
        """No links, which could lead out of the sandbox."""
        for parent, folders, names in os.walk(self._code) if not self._code.is_symlink() else ():
            folders[:] = sorted(name for name in folders if not is_clutter(name))
            paths = (Path(parent, name) for name in sorted(names) if not is_clutter(name))
            yield from (path for path in paths if path.is_file() and not path.is_symlink())
