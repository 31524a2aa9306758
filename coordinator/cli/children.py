"""The processes of a demo."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from potluck.errors import PotluckError
from potluck.terminal import EXIT_WITH_INPUT

_STARTING_SECONDS = 300


class Children:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator["Children"]:
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            yield self
        finally:
            for process in self._processes.values():
                process.terminate()
            for process in self._processes.values():
                try:
                    process.wait(10)
                except subprocess.TimeoutExpired:
                    process.kill()
                    process.wait()

    @property
    def names(self) -> list[str]:
        return list(self._processes)

    def log(self, name: str) -> Path:
        return self._folder / f"potluck-demo-{name}.log"

    def start(self, name: str, module: str, *arguments: str, home: str = "", **variables: str) -> None:
        # The user's own POTLUCK_ settings are for their real federation.
        environment = {key: value for key, value in os.environ.items() if not key.startswith("POTLUCK_")}
        with self.log(name).open("wb") as log:
            self._processes[name] = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    module,
                    *arguments,
                    "--home",
                    str(self._folder / (home or name)),
                ],
                env={**environment, **variables, EXIT_WITH_INPUT: "1"},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )

    def check(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                lines = self.log(name).read_text(errors="replace").splitlines()
                raise PotluckError(
                    f"the demo's {name} stopped: {lines[-1] if lines else 'it gave no reason'}"
                )

    def wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _STARTING_SECONDS
        while not condition():
            self.check()
            if time.monotonic() > deadline:
                raise PotluckError("the demo did not start in time. Try fewer --agents.")
            time.sleep(0.1)
