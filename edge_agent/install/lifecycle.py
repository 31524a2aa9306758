"""The steps of an install, an upgrade and a removal."""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Sequence

from uv import find_uv_bin

from edge_agent.home import AgentHome
from edge_agent.install import launcher
from edge_agent.install.environment import Environment
from edge_agent.install.installation import Edition, Installation
from edge_agent.install.release import Release, as_member
from edge_agent.install.service import Service
from edge_agent.install.torch_builds import KEPT
from edge_agent.machine.nvidia import cards
from potluck import __version__
from potluck.errors import PotluckError
from potluck.files import delete
from potluck.terminal import out, warn
from potluck.text import printable
from potluck.transport.address import Address
from potluck.transport.tokens import Token
from protos.v1.release_pb2 import Caller


def finish_install(
    installation: Installation, edition: Edition, wheel: Path, home: AgentHome, options: Sequence[str]
) -> None:
    """All that can refuse comes before torch, which may be gigabytes."""
    _check_invite(home)
    environment = Environment(installation, edition, wheel, os.environ["UV"])
    if edition.torch != KEPT:
        found = ", ".join(map(str, cards())) or "no NVIDIA card"
        out.print(f"Installing torch in its {edition.torch} build, for a machine with {found}")
    environment.add_torch()
    torch = environment.try_out()
    before, service = installation.current, Service(home)
    was_running = service.running
    service.stop()
    if subprocess.call([*installation.agent(edition), "join", *options, "--no-work"]):
        if before and was_running:
            _start_service(installation, before, home)
        raise SystemExit(1)  # it has said why
    installation.add_home(home.path)
    _switch(installation, edition, [h for h in _serviced(installation) if h.path != home.path])
    when = service.install()
    installation.prune(edition, before or edition)
    settings = home.joined()
    where = "" if home.path == AgentHome().path else f' --home "{home.path}"'
    for line in (
        f"\nInstalled Potluck {__version__}, with {'your own ' * (edition.torch == KEPT)}torch {torch}, "
        f"in {installation.path}.",
        f"Joined {settings.coordinator} as {settings.name}. The key and the settings are in {home.path}.",
        f"The agent is running. {when}",
        launcher.put_on_path(installation),
        f"  edge-agent status{where}\n  edge-agent pause{where}\n  edge-agent service logs{where}",
        "  edge-agent uninstall     removes all of this",
    ):
        out.print(line)


def upgrade(installation: Installation, home: AgentHome) -> None:
    settings = home.joined()
    if (pin := settings.pinned_key) is None:
        raise PotluckError("this device has never reached its coordinator. Run the owner's file again.")
    release = Release(Address.parse(settings.coordinator), pin, as_member(home.key(), pin))
    version = printable(release.wheel.version)
    with installation.changing():
        if (before := installation.current) is None:
            raise PotluckError("the install was never finished. Run the installer again.")
        edition = before._replace(wheel_sha256=release.wheel.sha256.hex())
        if edition == before:
            out.print(f"This is the coordinator's version already: {version}.")
            return
        out.print(f"Installing {version} from {settings.coordinator}")
        serviced = _serviced(installation)
        try:
            installation.setup.mkdir(exist_ok=True)
            environment = Environment(
                installation, edition, release.download(installation.setup), find_uv_bin()
            )
            environment.build()
            environment.try_out()
            _switch(installation, edition, serviced)
        except BaseException:
            if installation.current != before:
                _switch(installation, before, serviced)
            warn(f"the upgrade has failed, so {__version__} stays.")
            raise
        finally:
            shutil.rmtree(installation.setup, ignore_errors=True)
        installation.prune(edition, before)  # this very command runs from the earlier one
    out.print(f"Upgraded from {__version__} to {version}, with the same torch.")
    if home.in_use and not Service(home).installed:
        out.print("The agent that is running is still the earlier one. Stop it, and run `edge-agent join`.")


def uninstall(installation: Installation) -> None:
    homes = [AgentHome(path) for path in installation.homes]
    with installation.changing():
        for home in homes:
            Service(home).remove()
            if (home.path / home.SETTINGS).exists():
                leaving = [sys.executable, "-I", "-m", "edge_agent", "leave", "--home", str(home.path)]
                if subprocess.call(leaving):
                    raise SystemExit(1)  # it has said why
            _clear(home)
        launcher.take_off_path(installation)
    out.print(f"Removed the service, the command and {installation.path}. Your own data is as it was.")
    if sys.platform == "win32":
        _delete_after_exit(installation)
        return
    for path in installation.contents:
        delete(path)
    for folder in (installation.path, AgentHome().path.parent):
        with contextlib.suppress(OSError):  # something else is in it
            folder.rmdir()


def _check_invite(home: AgentHome) -> None:
    invite, settings = Token.parse("invite", os.environ["POTLUCK_INVITE"]), home.settings()
    if settings and settings.pinned_key not in (None, invite.pin):
        raise PotluckError(
            f"this device belongs to the coordinator at {settings.coordinator}, and this file is from "
            "another. Run `edge-agent leave` first, or give another --home to be in both."
        )
    if not home.key_file.exists():
        address = Address.parse(os.environ["POTLUCK_COORDINATOR"])
        if refusal := Release(address, invite.pin, Caller(invite_secret=invite.secret)).wheel.invite_refusal:
            raise PotluckError(printable(refusal))


def _serviced(installation: Installation) -> list[AgentHome]:
    homes = map(AgentHome, installation.homes)
    return [home for home in homes if Service(home).installed and (home.path / home.SETTINGS).exists()]


def _switch(installation: Installation, edition: Edition, serviced: list[AgentHome]) -> None:
    installation.make_current(edition)
    launcher.point_at(installation, edition)
    for home in serviced:
        _start_service(installation, edition, home)


def _start_service(installation: Installation, edition: Edition, home: AgentHome) -> None:
    if subprocess.call([*installation.agent(edition), "service", "install", "--home", str(home.path)]):
        raise PotluckError(f"the service for {home.path} did not start.")


def _clear(home: AgentHome) -> None:
    """What `leave` leaves. The marker stays with anything else, such as a script's local tensors."""
    marks = [home.path / "home.json", home.path / "lock"]
    for log in Service(home).logs():
        log.unlink()
    if home.path.is_dir() and set(home.path.iterdir()) <= set(marks):
        for mark in marks:
            mark.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # it may be a mount
            home.path.rmdir()


def _delete_after_exit(installation: Installation) -> None:
    """Windows deletes no program that is running."""
    script = (
        f"Wait-Process -Id {os.getpid()}; $paths = $env:DOOMED -split '[|]'; foreach ($try in 1..10) {{ "
        "Start-Sleep 2; Remove-Item -LiteralPath $paths -Recurse -Force }; "
        "[IO.Directory]::Delete($env:FOLDER)"
    )
    names = {"DOOMED": "|".join(map(str, installation.contents)), "FOLDER": str(installation.path)}
    subprocess.Popen(
        ["powershell", "-NoProfile", "-NonInteractive", "-Command", script],
        cwd=Path.home(),
        env={**os.environ, **names},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
