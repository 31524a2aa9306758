"""Folders of packages for scripts, which lie on top of the agent's own. None of their code runs here.

uv installs wheels only. It is shown the agent's packages as empty ones, so it fetches only what is missing or
must be of another version, and it is held to the agent's torch, and to the NumPy that torch was built for.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from potluck.errors import Code, PassingError, PotluckError
from potluck.files import named_like, temporary_beside
from potluck.text import printable

_NAMES = "[0-9a-f]{16}"
_KEPT, _PATIENCE_SECONDS = 8, 3600
_OURS = ("torch", "potluck-train")  # their own requirements are the volunteer's affair
_NO_SOLUTION = 1  # uv's exit status; it has another for a failure to fetch or to write


def environment_for(requirements: Sequence[str], folder: Path) -> Path | None:
    """Built once for each set of requirements. None if there are none."""
    if not requirements:
        return None
    installed = _installed()
    versions = sorted(f"{name}=={one.version}" for name, one in installed.items())
    wanted = sorted({str(Requirement(text)) for text in requirements})
    path = folder / hashlib.sha256(repr((sys.version, versions, wanted)).encode()).hexdigest()[:16]
    if not path.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        try:
            built = _Build(scratch := temporary_beside(path), installed).install(requirements)
            with contextlib.suppress(OSError):  # another worker was quicker
                built.rename(path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    os.utime(path)
    for old in sorted(named_like(folder, _NAMES), key=lambda one: -one.stat().st_mtime)[_KEPT:]:
        shutil.rmtree(old, ignore_errors=True)
    return path


def _installed() -> dict[str, importlib.metadata.Distribution]:
    found: dict[str, importlib.metadata.Distribution] = {}
    for one in importlib.metadata.distributions():
        if name := one.metadata["Name"]:
            found.setdefault(canonicalize_name(name), one)
    return found


class _Build:
    def __init__(self, scratch: Path, installed: dict[str, importlib.metadata.Distribution]) -> None:
        self._scratch, self._target = scratch, scratch / "packages"
        self._pins = [f"{name}=={installed[name].version}" for name in _OURS if name in installed]
        self._pins += [f"numpy=={installed['numpy'].version.partition('.')[0]}.*"]
        self._torch, self._stubs = installed["torch"].version, []
        for name, one in installed.items():
            stub = self._target / f"{name.replace('-', '_')}-{one.version}.dist-info"
            stub.mkdir(parents=True)
            lines = [f"Name: {name}", f"Version: {one.version}"]
            lines += [f"Provides-Extra: {extra}" for extra in one.metadata.get_all("Provides-Extra") or ()]
            lines += [f"Requires-Dist: {need}" for need in one.requires or () if name not in _OURS]
            (stub / "METADATA").write_text("\n".join(["Metadata-Version: 2.1", *lines, ""]), "utf-8")
            (stub / "RECORD").write_text(
                "".join(f"{stub.name}/{file},,\n" for file in ("METADATA", "RECORD"))
            )
            self._stubs.append((stub, (stub / "RECORD").read_bytes()))

    def install(self, requirements: Sequence[str]) -> Path:
        if (done := self._uv(requirements, self._pins, "--compile-bytecode")).returncode:
            raise self._explain(requirements, done)
        for stub, record in self._stubs:
            if stub.exists() and (stub / "RECORD").read_bytes() == record:
                shutil.rmtree(stub)
        return self._target

    def _explain(self, requirements: Sequence[str], failed: subprocess.CompletedProcess[str]) -> PotluckError:
        """By trying them one at a time. uv's own words are for this device's log."""
        said = printable(re.sub(r"^error: |\s+", " ", failed.stderr), 1500)
        if failed.returncode != _NO_SOLUTION:
            return PassingError(f"cannot fetch the job's requirements: {said}", Code.INDEX_UNREACHABLE)
        alone = (self._uv([text], self._pins, "--dry-run").returncode for text in requirements)
        place = next((place for place, status in enumerate(alone) if status == _NO_SOLUTION), -1)
        if place < 0:
            return PotluckError(
                f"the job's requirements cannot be installed together: {said}", Code.NO_WHEEL, place
            )
        text = requirements[place]
        if self._wants_other_torch(text):
            return PotluckError(
                f'the requirement "{text}" needs another torch or NumPy than torch {self._torch} here',
                Code.OTHER_TORCH,
                place,
            )
        return PotluckError(
            f'the requirement "{text}" does not exist, or has no wheel here ({said})', Code.NO_WHEEL, place
        )

    def _wants_other_torch(self, text: str) -> bool:
        if canonicalize_name(Requirement(text).name) in ("torch", "numpy"):
            return True
        (self._scratch / "excluded").write_text("torch\n")
        return not self._uv([text], [], "--dry-run", "--excludes", "excluded").returncode

    def _uv(
        self, requirements: Sequence[str], pins: Sequence[str], *options: str
    ) -> subprocess.CompletedProcess[str]:
        from uv import find_uv_bin

        (self._scratch / "pins").write_text("\n".join(pins))
        command = [
            find_uv_bin(),
            "pip",
            "install",
            "--quiet",
            "--python",
            sys.executable,
            "--only-binary",
            ":all:",
        ]
        command += ["--target", "packages", "--cache-dir", "cache", "--constraints", "pins", *options]
        return subprocess.run(
            [*command, "--", *requirements],
            cwd=self._scratch,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_PATIENCE_SECONDS,
            check=False,
        )
