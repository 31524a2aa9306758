"""Has systemd, launchd or the Task Scheduler start a command for this user. None needs an administrator."""

from __future__ import annotations

import contextlib
import getpass
import os
import plistlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Protocol, Sequence
from xml.sax.saxutils import escape

from edge_agent.install.supervisor import STOPPING_SECONDS
from potluck.errors import PotluckError, first_line
from potluck.files import write_file


class ServiceManagerError(PotluckError):
    """It is not there, or has refused."""


class ServiceManager(Protocol):
    title: str

    def start(self, command: Sequence[str]) -> str:
        """Now and from now on. Says when it will start by itself."""

    def remove(self) -> None:
        """Once the command has ended."""


def service_manager(name: str) -> ServiceManager:
    if sys.platform == "win32":
        return TaskScheduler(name)
    return Launchd(name) if sys.platform == "darwin" else Systemd(name)


class Systemd:
    title = "systemd"

    def __init__(self, name: str) -> None:
        self._unit = f"{name}.service"
        self._folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd", "user")
        self._we_linger = self._folder / ".potluck-lingering"

    @staticmethod
    def definition(command: Sequence[str]) -> str:
        def quoted(word: str) -> str:
            doubled = re.sub("[%$]", r"\g<0>\g<0>", word)
            return '"' + re.sub(r'[\\"\x00-\x1f]', lambda c: f"\\x{ord(c[0]):02x}", doubled) + '"'

        # systemd refuses a program whose own path has a quote in it, but not an argument.
        line = " ".join(["/usr/bin/env", *map(quoted, command)])
        return (
            "[Unit]\nDescription=Potluck agent\n\n"
            f"[Service]\nExecStart={line}\nRestart=on-failure\nRestartSec=30\n"
            "# The agent stops its workers, and outlives one that runs out of memory.\n"
            f"KillMode=mixed\nOOMPolicy=continue\nTimeoutStopSec={STOPPING_SECONDS}\n\n"
            "[Install]\nWantedBy=default.target\n"
        )

    def start(self, command: Sequence[str]) -> str:
        _call("systemctl", "--user", "show-environment")
        self._folder.mkdir(parents=True, exist_ok=True)
        write_file(self._folder / self._unit, self.definition(command).encode())
        for step in (["daemon-reload"], ["enable", self._unit], ["restart", self._unit]):
            _call("systemctl", "--user", *step)
        user = getpass.getuser()
        if not Path("/var/lib/systemd/linger", user).exists():
            try:
                _call("loginctl", "--no-ask-password", "enable-linger", user)
            except ServiceManagerError:
                return f"while you are logged in. For all the time, run: sudo loginctl enable-linger {user}"
            self._we_linger.touch()
        return (
            "with WSL, which Windows does not start by itself"
            if "WSL_DISTRO_NAME" in os.environ
            else "at boot"
        )

    def remove(self) -> None:
        if not (self._folder / self._unit).exists():
            return
        _try("systemctl", "--user", "disable", "--now", self._unit)
        for path in (self._folder / self._unit, self._folder / "default.target.wants" / self._unit):
            path.unlink(missing_ok=True)
        _try("systemctl", "--user", "daemon-reload")
        if self._we_linger.exists() and not any(self._folder.glob("potluck-agent*.service")):
            _try("loginctl", "--no-ask-password", "disable-linger", getpass.getuser())
            self._we_linger.unlink()


class Launchd:
    title = "launchd"

    def __init__(self, name: str) -> None:
        self._label = f"local.{name}"
        self._file = Path.home() / "Library" / "LaunchAgents" / f"{self._label}.plist"

    def definition(self, command: Sequence[str]) -> bytes:
        return plistlib.dumps(
            {
                "Label": self._label,
                "ProgramArguments": list(command),
                "RunAtLoad": True,
                "KeepAlive": {"SuccessfulExit": False},
                "ThrottleInterval": 30,
                "ExitTimeOut": STOPPING_SECONDS,
                "ProcessType": "Interactive",  # launchd throttles the other kinds; ours is nice instead
            }
        )

    def start(self, command: Sequence[str]) -> str:
        self.remove()  # launchd reads the file only when it is loaded
        self._file.parent.mkdir(parents=True, exist_ok=True)
        write_file(self._file, self.definition(command))
        self._file.chmod(0o644)  # it refuses one that others may write
        _try("launchctl", "enable", f"gui/{os.getuid()}/{self._label}")
        # This fails while the user is not at the desktop, as over SSH. The next login still reads the file.
        _try("launchctl", "bootstrap", f"gui/{os.getuid()}", str(self._file))
        return "when you log in"

    def remove(self) -> None:
        if self._file.exists():
            _try("launchctl", "bootout", f"gui/{os.getuid()}/{self._label}")
            self._file.unlink()


class TaskScheduler:
    title = "the Task Scheduler"

    def __init__(self, name: str) -> None:
        self._task = f"{name}-{getpass.getuser()}"  # all users' tasks are in one list

    @staticmethod
    def definition(command: Sequence[str], user: str) -> bytes:
        """Only an administrator may have a task start at anyone's login, so the trigger names the user."""
        return f"""<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>Potluck agent</Description></RegistrationInfo>
  <Triggers><LogonTrigger><Enabled>true</Enabled><UserId>{escape(user)}</UserId></LogonTrigger></Triggers>
  <Principals>
    <Principal id="Volunteer">
      <UserId>{escape(user)}</UserId>
      <LogonType>InteractiveToken</LogonType>
      <RunLevel>LeastPrivilege</RunLevel>
    </Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>Queue</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
  </Settings>
  <Actions Context="Volunteer">
    <Exec>
      <Command>"{escape(command[0])}"</Command>
      <Arguments>{escape(subprocess.list2cmdline(command[1:]))}</Arguments>
    </Exec>
  </Actions>
</Task>
""".encode("utf-16")

    def start(self, command: Sequence[str]) -> str:
        user = "\\".join(filter(None, [os.environ.get("USERDOMAIN"), getpass.getuser()]))
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "task.xml")).write_bytes(self.definition(command, user))
            _call("schtasks", "/Create", "/F", "/TN", self._task, "/XML", str(file))
        _call("schtasks", "/Run", "/TN", self._task)
        return "when you log in"

    def remove(self) -> None:
        _try("schtasks", "/Delete", "/F", "/TN", self._task)


def _call(*command: str) -> None:
    # Not a pipe, which would stay open for as long as anything that the command has started.
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            status = subprocess.call(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, timeout=90
            )
        except FileNotFoundError:
            raise ServiceManagerError(f"there is no {command[0]}") from None
        except (OSError, subprocess.TimeoutExpired) as error:
            raise ServiceManagerError(f"{command[0]}: {first_line(error)}") from None
        if status:
            output.seek(0)
            said = (output.read().strip() or f"status {status}").splitlines()[0]
            raise ServiceManagerError(f"{command[0]}: {said}")


def _try(*command: str) -> None:
    with contextlib.suppress(ServiceManagerError):
        _call(*command)
