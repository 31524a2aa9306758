"""The folder that an installer file makes. docs/installing.md lists what is in it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
from pathlib import Path
from typing import Any, Iterator, NamedTuple

import filelock

from potluck.errors import PotluckError
from potluck.files import LEFTOVER, delete, named_like, write_file

_MARKER, _STATE, _LOCK = ".potluck", "install.json", "lock"
_CONTENTS = ("agents", "torch", "python", "hub", "bin", "setup", _STATE, _LOCK, _MARKER)


class Edition(NamedTuple):
    """All that decides what is in one environment."""

    wheel_sha256: str
    python: str
    torch: str  # a build's name, or `torch_builds.KEPT`
    extras: tuple[str, ...]

    @property
    def name(self) -> str:
        return _short_hash(*self)

    @property
    def torch_name(self) -> str:
        """Without the wheel, so that one version after another lies on the same torch."""
        return _short_hash(self.python, self.torch, "vision" in self.extras)


class Installation:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def running(cls) -> Installation | None:
        """The one that this program is part of."""
        folder = Path(sys.prefix).parent
        return cls(folder.parent) if folder.name == "agents" and (folder.parent / _MARKER).exists() else None

    @property
    def setup(self) -> Path:
        """Downloads, which are kept only until an install has worked."""
        return self.path / "setup"

    @property
    def hub(self) -> Path:
        return self.path / "hub"

    @property
    def contents(self) -> list[Path]:
        """What we delete, we pick by name, since the user may have put something beside it."""
        return [self.path / name for name in _CONTENTS]

    def environment(self, edition: Edition) -> Path:
        return self.path / "agents" / edition.name

    def program(self, edition: Edition, name: str) -> Path:
        return self.environment(edition) / (f"Scripts/{name}.exe" if os.name == "nt" else f"bin/{name}")

    def agent(self, edition: Edition) -> list[str]:
        """Isolated, or a clone in the working folder would stand in for it."""
        return [str(self.program(edition, "python")), "-I", "-m", "edge_agent"]

    def torch(self, edition: Edition) -> Path:
        return self.path / "torch" / edition.torch_name / "site-packages"  # the sandbox goes by that name

    @property
    def current(self) -> Edition | None:
        saved = self._state().get("current")
        return edition_of(saved) if saved else None

    def make_current(self, edition: Edition) -> None:
        self._save(current=edition._asdict())

    @property
    def homes(self) -> list[Path]:
        """Those that it has joined from, or run a service for."""
        return [Path(home) for home in self._state().get("homes", ())]

    def add_home(self, home: Path) -> None:
        self._save(homes=sorted({*map(str, self.homes), str(home)}))

    def prune(self, *kept: Edition) -> None:
        for folder, names in ("agents", {e.name for e in kept}), ("torch", {e.torch_name for e in kept}):
            for path in named_like(self.path / folder, f"[0-9a-f]{{12}}|{LEFTOVER}"):
                if path.name not in names:
                    with contextlib.suppress(OSError):  # Windows keeps what is in use
                        delete(path)

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(filelock.FileLock(self.path / _LOCK, timeout=0))
            except filelock.Timeout:
                raise PotluckError(f"another install is at work in {self.path}. Wait for its end.") from None
            yield

    def _state(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / _STATE).read_bytes()))
        except FileNotFoundError:
            return {}
        except (ValueError, TypeError):
            advice = "Delete it, and run the installer again."
            raise PotluckError(f"{self.path / _STATE} is damaged. {advice}") from None

    def _save(self, **changes: object) -> None:
        write_file(self.path / _STATE, json.dumps({**self._state(), **changes}, indent=2).encode())


def edition_of(saved: dict[str, Any]) -> Edition:
    return Edition(saved["wheel_sha256"], saved["python"], saved["torch"], tuple(saved["extras"]))


def _short_hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]
