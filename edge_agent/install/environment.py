"""Builds one version's environment, with uv. It lies on top of torch, which uv is never shown.

So an upgrade cannot replace torch, and a version that fails to install harms no other.
"""

from __future__ import annotations

import email
import json
import os
import subprocess
import zipfile
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from edge_agent.install.installation import Edition, Installation
from edge_agent.install.torch_builds import KEPT, source_of
from potluck.errors import PotluckError
from potluck.files import delete, temporary_beside

_COMPLETE = "complete"
_TORCHES = ("torch", "torchvision")
_LOOK = """
import importlib.metadata, json, sys
found = {}
for one in importlib.metadata.distributions():
    found.setdefault((one.metadata["Name"] or "").lower(), one.version)
print(json.dumps([found, [path for path in sys.path if "-packages" in path]]))
"""
_TRIAL = """
import torch, edge_agent.cli.commands, edge_agent.worker.requests
assert torch.ones(2).numpy().sum() == 2
print(torch.__version__)
"""


class Environment:
    def __init__(self, installation: Installation, edition: Edition, wheel: Path, uv: str) -> None:
        self._installation, self._edition, self._wheel, self._uv = installation, edition, wheel, uv
        self._path, self._python = installation.environment(edition), installation.program(edition, "python")
        with zipfile.ZipFile(wheel) as archive:
            name = next(name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
            lines = email.message_from_bytes(archive.read(name)).get_all("Requires-Dist", [])
        self._needs = {need.name: need for need in map(Requirement, lines)}

    def build(self) -> None:
        """All but torch."""
        if (self._path / _COMPLETE).exists():
            return
        kept: list[str] = []
        below = [str(self._installation.torch(self._edition))]
        if self._edition.torch == KEPT:
            versions, below = self._look(self._edition.python)
            self._check("torch", versions, "Install NVIDIA's torch for it, or set POTLUCK_PYTHON to another.")
            self._check("numpy", versions, "Install a NumPy that its torch works with, such as 1.24.")
            # Its torch would break with another NumPy. This very release may be in no index.
            kept = ["numpy=={}.{}.*".format(*versions["numpy"].split("."))]
            if "privacy" in self._edition.extras and Version(versions["torch"]).release < (2, 4):
                kept.append("opacus<1.5.4")  # which needs a newer torch without saying so
        extras = f"[{','.join(self._edition.extras)}]" if self._edition.extras else ""
        setup = self._installation.setup
        wanted = [f"potluck-train{extras} @ {self._wheel.as_uri()}", *kept]
        (setup / "wanted.in").write_text("\n".join(wanted), "utf-8")
        (setup / "excluded.txt").write_text("\n".join(_TORCHES), "utf-8")
        (setup / "resolved.txt").unlink(missing_ok=True)
        delete(self._path)
        self._run("venv", "--quiet", "--no-project", "--python", self._edition.python, self._path)
        leave_out = ["--excludes", "excluded.txt", *(["--no-emit-package", "numpy"] if kept else [])]
        self._pip("compile", "--quiet", "wanted.in", *leave_out, "--output-file", "resolved.txt")
        self._pip("install", "--quiet", "--no-deps", "--requirements", "resolved.txt")
        packages = next(self._path.glob("Lib/site-packages" if os.name == "nt" else "lib/*/site-packages"))
        # As code and in ASCII, since Python reads these files in the locale's encoding.
        (packages / "torch.pth").write_text(f"import sys; sys.path += {below!a}\n")
        (self._path / _COMPLETE).touch()

    def add_torch(self) -> None:
        target = self._installation.torch(self._edition)
        if self._edition.torch == KEPT or target.exists():
            return
        names = _TORCHES if "vision" in self._edition.extras else _TORCHES[:1]
        # A bound that names a pre-release would let one in.
        wanted = [f"{name}{self._needs[name].specifier}" for name in names] + ["--prerelease", "disallow"]
        unfinished = temporary_beside(target.parent)
        self._pip("install", "--target", unfinished / target.name, *source_of(self._edition.torch), *wanted)
        unfinished.rename(target.parent)

    def try_out(self) -> str:
        """Gives torch's version."""
        self._check("torch", self._look(self._python)[0], "Run `edge-agent uninstall`, then a new installer.")
        try:
            return _python(self._python, _TRIAL).split()[-1]
        except PotluckError as error:
            hint = " On Windows, torch needs Microsoft's Visual C++ Redistributable." * (os.name == "nt")
            raise PotluckError(f"the new agent does not start: {error}{hint}") from None

    def _look(self, python: str | Path) -> Any:
        """Its packages' versions, and their folders."""
        return json.loads(_python(python, _LOOK).splitlines()[-1])

    def _check(self, name: str, versions: dict[str, str], advice: str) -> None:
        need, found = self._needs[name].specifier, versions.get(name)
        if not (found and need.contains(found, prereleases=True)):
            has = f"{name} {found}" if found else f"no {name}"
            raise PotluckError(
                f"the agent needs {name}{need}, and {self._edition.python} has {has}. {advice}"
            )

    def _pip(self, verb: str, *options: object) -> None:
        self._run("pip", verb, "--python", self._python, "--only-binary", ":all:", *options)

    def _run(self, *arguments: object) -> None:
        # The choice of a build reaches uv as an option, and only for torch itself.
        variables = {key: value for key, value in os.environ.items() if key != "UV_TORCH_BACKEND"}
        variables.setdefault("UV_CREDENTIALS_DIR", str(self._installation.setup))  # it leaves a lock there
        command = [self._uv, *map(str, arguments), "--no-config", "--cache-dir", "cache"]
        if subprocess.call(command, cwd=self._installation.setup, env=variables, stdin=subprocess.DEVNULL):
            raise PotluckError(
                "uv could not install the packages, and says why above. Mend that, and try again."
            )


def _python(python: str | Path, code: str) -> str:
    """Not isolated, since a Jetson's torch often lies among the user's own packages."""
    command = [str(python), "-E", "-c", f"import sys; sys.path = [path for path in sys.path if path]\n{code}"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise PotluckError((done.stderr.strip() or f"{python} ended with {done.returncode}").splitlines()[-1])
    return done.stdout
