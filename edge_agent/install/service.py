"""One home's agent as a service of its user."""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Callable

import filelock

from edge_agent.control import Control
from edge_agent.home import AgentHome
from edge_agent.install import supervisor
from edge_agent.install.installation import Installation
from edge_agent.install.service_managers import ServiceManagerError, service_manager
from edge_agent.install.supervisor import LOCK, LOG, SETTINGS, STOP, STOPPING_SECONDS
from potluck.errors import PotluckError

_MANAGER_SECONDS, _STARTING_SECONDS = 15, 120
# What decides whether the GPU, the Hub and a package index are found. A service gets none of a shell's.
_CARRIED = re.compile(
    r"PATH|LD_LIBRARY_PATH|CUDA_VISIBLE_DEVICES|HF_(HOME|HUB_CACHE|ENDPOINT)|SSL_CERT_FILE|REQUESTS_CA_BUNDLE"
    r"|UV_(DEFAULT_INDEX|INDEX|FIND_LINKS)|(HTTPS?|NO)_PROXY",
    re.IGNORECASE,
)


class Service:
    def __init__(self, home: AgentHome) -> None:
        self._home, self.log = home, home.path / LOG
        own = hashlib.sha256(os.fsencode(home.path.resolve())).hexdigest()[:8]
        self._manager = service_manager(f"potluck-agent-{own}")

    @property
    def installed(self) -> bool:
        return (self._home.path / SETTINGS).exists()

    @property
    def running(self) -> bool:
        if not (self._home.path / LOCK).exists():
            return False
        try:
            with filelock.FileLock(self._home.path / LOCK, timeout=0):
                return False
        except filelock.Timeout:
            return True

    def install(self) -> str:
        """Takes over from an agent that is running. Says when it will start by itself."""
        self.stop()
        self._home.write_json(SETTINGS, {"variables": self._variables()})
        if installation := Installation.running():
            installation.add_home(self._home.path)
        python = Path(sys.executable)
        windowless = python.with_name("pythonw.exe")
        command = [str(windowless if windowless.exists() else python), "-m", supervisor.__name__]
        command.append(str(self._home.path))
        try:
            when = f"It starts by itself {self._manager.start(command)}."
        except ServiceManagerError as error:
            _start_detached(command, self._home.path)
            when = (
                f"It will NOT start by itself after a restart, since {self._manager.title} cannot be used "
                f"here ({error}). Run `edge-agent service install` after each."
            )
        else:
            # The Task Scheduler, for one, agrees and does nothing while the user is not at the desktop.
            if not _soon(lambda: self.running, _MANAGER_SECONDS):
                _start_detached(command, self._home.path)
                when += f" This time {self._manager.title} did not start it, so check it after a restart."
        if not _soon(self._answers, _STARTING_SECONDS):
            raise PotluckError(f"the service is installed, but its agent has not started. See {self.log}.")
        return when

    def stop(self) -> None:
        """The service's agent or any other, which hands in its work first."""

        def stopped() -> bool:
            if self.running:
                (self._home.path / STOP).touch()
            elif self._home.in_use:
                Control(self._home).ask_to_stop()
            else:
                return True
            return False

        if not _soon(stopped, STOPPING_SECONDS):
            raise PotluckError(f"the agent in {self._home.path} does not stop. End it, and try again.")

    def remove(self) -> None:
        """An agent that was started by hand goes on."""
        if self.running:
            self.stop()
        self._manager.remove()
        for name in (SETTINGS, STOP, LOCK):
            (self._home.path / name).unlink(missing_ok=True)

    def logs(self) -> list[Path]:
        """The oldest first."""
        return [path for path in (self.log.with_name(f"{LOG}.1"), self.log) if path.exists()]

    def _answers(self) -> bool:
        try:
            return Control(self._home).ask_status() is not None
        except PotluckError:  # it is up, and still reading the data that it offers
            return True

    def _variables(self) -> dict[str, str]:
        variables = dict((self._home.read_json(SETTINGS) or {}).get("variables", {}))
        variables.update({key: value for key, value in os.environ.items() if _CARRIED.fullmatch(key)})
        if installation := Installation.running():
            folders = variables.get("PATH", os.defpath).split(os.pathsep)
            variables["PATH"] = os.pathsep.join(
                f for f in folders if installation.setup not in Path(f).parents
            )
            if "HF_HOME" not in variables:  # so that its models go with it, and the user's own stay
                variables.setdefault("HF_HUB_CACHE", str(installation.hub))
        return variables


def _start_detached(command: list[str], folder: Path) -> None:
    nothing = subprocess.DEVNULL
    subprocess.Popen(
        command,
        cwd=folder,
        stdin=nothing,
        stdout=nothing,
        stderr=nothing,
        start_new_session=True,
        creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
    )


def _soon(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True
