"""A program that we started, and its output."""

import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from potluck.terminal import EXIT_WITH_INPUT

T = TypeVar("T")
PATIENCE = 120.0


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("POTLUCK_")}
    tireless = {"POTLUCK_ON_BATTERY": "1", "POTLUCK_MAX_TEMPERATURE": "150"}
    return {**inherited, **tireless, **(extra or {})}


def until(condition: Callable[[], T | None], patience: float = PATIENCE, pause: float = 0.02) -> T:
    """For states that no line of output announces."""
    deadline = time.monotonic() + patience
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} never came true")
        time.sleep(pause)
    return result


# A shell's background job ignores Ctrl-C, and so would all that it starts. A handler is not inherited.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, lambda *_: None)


class Process:
    def __init__(self, command: Sequence[object], variables: Mapping[str, str] | None = None) -> None:
        self.popen = subprocess.Popen(
            [str(part) for part in command],
            env=environment({EXIT_WITH_INPUT: "1", **(variables or {})}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._lines, self._ended, self._changed = list[str](), False, threading.Condition()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def output(self) -> str:
        return "".join(self._lines[:])

    def expect(self, pattern: str, after: int = 0) -> re.Match[str]:
        """Waits for output that matches, from the position `after` on."""
        wanted = re.compile(pattern)
        with self._changed:
            self._changed.wait_for(lambda: self._ended or wanted.search(self.output, after), PATIENCE)
            if match := wanted.search(self.output, after):
                return match
        raise TimeoutError(f"never saw {pattern!r} in:\n{self.output[-4000:]}")

    def wait(self) -> int:
        code = self.popen.wait(PATIENCE)
        assert self.popen.stdin
        self.popen.stdin.close()  # this also ends a program that was started through a wrapper
        self._reader.join(PATIENCE)
        return code

    def stop(self, number: int = signal.SIGTERM) -> int:
        self.popen.send_signal(number)
        return self.wait()

    def kill(self) -> int:
        return self.stop(signal.SIGKILL)

    def _read(self) -> None:
        assert self.popen.stdout
        with self.popen.stdout as lines:
            for line in lines:
                with self._changed:
                    self._lines.append(line)
                    self._changed.notify_all()
        with self._changed:
            self._ended = True
            self._changed.notify_all()
