"""A program's state folder."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any, Iterator

import filelock
import platformdirs

from potluck.errors import PotluckError, first_line
from potluck.files import write_file


class Home:
    program: str
    format: int
    # What the program writes here, and the files that together show a home that has lost its marker.
    names: tuple[str, ...]
    signs: tuple[str, ...]

    def __init__(self, path: Path | None = None) -> None:
        default = platformdirs.user_data_path("potluck", appauthor=False) / self.program
        self.path = Path(path or default).expanduser().absolute()

    @contextlib.contextmanager
    def occupied(self, wait: float = 1.0) -> Iterator[None]:
        """Creates the home if need be, and keeps every other process of this program out of it."""
        if self.path.is_file():
            raise PotluckError(f"{self.path} is a file. Give --home a folder.")
        marker = self.read_json("home.json")
        if marker is None:
            self._check_free()
        elif marker.get("program") != self.program:
            other = marker.get("program", "other program")
            raise PotluckError(f"{self.path} is the home of the {other}. Give another --home.")
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = filelock.FileLock(self.path / "lock")
            lock.acquire(timeout=wait)
        except filelock.Timeout:
            raise PotluckError(
                f"another {self.program} is already running in {self.path}. Stop it first, with Ctrl-C or "
                "SIGTERM. To run a second one, give another --home."
            ) from None
        except OSError as error:
            raise PotluckError(f"cannot use {self.path}: {first_line(error)}. Give another --home.") from None
        try:
            if marker is None:
                self.write_json("home.json", {"program": self.program})
            yield
        finally:
            lock.release()

    @property
    def in_use(self) -> bool:
        # Trying a lock empties its file, which in a folder that is no home would be the user's.
        if not all((self.path / name).exists() for name in ("home.json", "lock")):
            return False
        try:
            with filelock.FileLock(self.path / "lock", timeout=0):
                return False
        except filelock.Timeout:
            return True

    def read_json(self, name: str) -> dict[str, Any] | None:
        try:
            content = dict(json.loads((self.path / name).read_bytes()))
            written_as = int(content.pop("format"))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, KeyError):
            raise PotluckError(f"{self.path / name} is damaged. Restore it, or delete it.") from None
        if written_as > self.format:
            raise PotluckError(f"{self.path} was written by a newer Potluck. Upgrade this one.")
        return content

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        text = json.dumps({"format": self.format, **content}, indent=2)
        write_file(self.path / name, f"{text}\n".encode(), private=True)

    def _check_free(self) -> None:
        if all((self.path / name).exists() for name in self.signs):
            return
        for path in (self.path / name for name in ("lock", *self.names)):
            if any(path.iterdir()) if path.is_dir() else path.is_file() and path.stat().st_size:
                raise PotluckError(
                    f'{self.path} is no home of Potluck\'s, and has a "{path.name}" of its own, which the '
                    f"{self.program} would write to. Give a new --home, such as {self.path / 'potluck'}."
                )
