"""How the other commands reach a running agent: through files in its home, since it listens on nothing."""

from __future__ import annotations

import contextlib
import time
from typing import Any, Callable

from edge_agent.home import AgentHome
from potluck.errors import PotluckError

_PAUSED, _STOP, _QUESTION, _ANSWER = "paused", "stop", "status.asked", "status.json"
_PATIENCE = 15.0


class Control:
    def __init__(self, home: AgentHome) -> None:
        self._home = home

    @property
    def paused(self) -> bool:
        """This outlasts a restart."""
        return (self._home.path / _PAUSED).exists()

    def set_paused(self, paused: bool) -> None:
        flag = self._home.path / _PAUSED
        flag.touch() if paused else flag.unlink(missing_ok=True)

    def ask_to_stop(self) -> None:
        (self._home.path / _STOP).touch()

    def take_stop(self) -> bool:
        with contextlib.suppress(FileNotFoundError):
            (self._home.path / _STOP).unlink()
            return True
        return False

    def ask_status(self) -> dict[str, Any] | None:
        """None if no agent is running. It is written only when asked for, which spares an SD card."""
        if not self._home.in_use:
            return None
        question, deadline = self._home.path / _QUESTION, time.monotonic() + _PATIENCE
        question.touch()
        while question.exists():
            if not self._home.in_use:
                return None
            if time.monotonic() > deadline:
                raise PotluckError(
                    "the agent is running, but does not answer. Is it suspended, or its disk full?"
                )
            time.sleep(0.05)
        return self._home.read_json(_ANSWER)

    def answer(self, status: Callable[[], dict[str, Any]]) -> None:
        if (question := self._home.path / _QUESTION).exists():
            with contextlib.suppress(OSError):
                self._home.write_json(_ANSWER, status())
                question.unlink()

    def clear(self) -> None:
        for name in (_PAUSED, _STOP, _QUESTION, _ANSWER):
            (self._home.path / name).unlink(missing_ok=True)
