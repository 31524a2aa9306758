"""What a service runs: the agent, again after each failure, with its output in a log of bounded size.

The service managers differ in all of that, and some machines have none.
"""

from __future__ import annotations

import contextlib
import json
import logging.handlers
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO

import filelock

from potluck.terminal import EXIT_WITH_INPUT

SETTINGS, LOG, LOCK, STOP = "service.json", "service.log", "service.lock", "service.stop"
STOPPING_SECONDS = 60
LOG_BYTES = 5_000_000
_FIRST_WAIT, _LONGEST_WAIT = 5.0, 600.0
_TICK_SECONDS = 0.5
_NO_WINDOW = getattr(subprocess, "CREATE_NO_WINDOW", 0)


class Supervisor:
    def __init__(self, home: Path, command: list[str], variables: dict[str, str]) -> None:
        self._home, self._command = home, command
        # What was saved must win over the variables of whoever started the service.
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("POTLUCK_")}
        self._variables = {**inherited, **variables, EXIT_WITH_INPUT: "1", "PYTHONIOENCODING": "utf-8"}
        self._signalled = False
        self._log = logging.handlers.RotatingFileHandler(
            home / LOG, maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8", delay=True
        )
        self._log.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d"))

    def run(self) -> None:
        """Until it is told to stop, or the agent ends of its own accord."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(self, "_signalled", True))
        with contextlib.suppress(filelock.Timeout), filelock.FileLock(self._home / LOCK, timeout=2):
            (self._home / STOP).unlink(missing_ok=True)
            wait = _FIRST_WAIT
            while not self._stopping:
                started = time.monotonic()
                if not (status := self._run_agent()) or self._stopping:
                    break
                wait = _FIRST_WAIT if time.monotonic() - started > _LONGEST_WAIT else wait
                self._write(
                    f"{time.strftime('%H:%M:%S')} the agent ended with {status}; again in {wait:.0f} s"
                )
                again, wait = time.monotonic() + wait, min(2 * wait, _LONGEST_WAIT)
                while time.monotonic() < again and not self._stopping:
                    time.sleep(_TICK_SECONDS)

    @property
    def _stopping(self) -> bool:
        left = not (self._home / "settings.json").exists()
        return self._signalled or left or (self._home / STOP).exists()

    def _run_agent(self) -> int:
        pipe = subprocess.PIPE
        agent = subprocess.Popen(
            self._command,
            cwd=self._home,
            env=self._variables,
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.STDOUT,
            creationflags=_NO_WINDOW,
        )
        copying = threading.Thread(target=self._copy, args=(agent.stdout,), daemon=True)
        copying.start()
        while agent.poll() is None and not self._stopping:
            time.sleep(_TICK_SECONDS)
        assert agent.stdin
        agent.stdin.close()  # asks it to stop, on Windows too
        try:
            agent.wait(STOPPING_SECONDS / 2)
        except subprocess.TimeoutExpired:
            agent.kill()
        copying.join(5)
        return agent.wait()

    def _copy(self, output: IO[bytes]) -> None:
        with output:
            for line in iter(lambda: output.readline(10_000), b""):
                self._write(line.decode(errors="replace").rstrip())

    def _write(self, line: str) -> None:
        self._log.handle(logging.makeLogRecord({"msg": line}))


def main(home: Path) -> None:
    python = Path(sys.executable)
    if python.name.lower() == "pythonw.exe":  # it has no standard streams, and nor would the workers
        python = python.with_name("python.exe")
    variables = json.loads((home / SETTINGS).read_bytes())["variables"]
    if hasattr(os, "nice"):
        os.nice(10)
    Supervisor(home, [str(python), "-m", "edge_agent", "join", "--home", str(home)], variables).run()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
