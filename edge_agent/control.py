"""How the other commands reach a running agent: through files in its home, since it listens on nothing."""

from __future__ import annotations

import contextlib
import secrets
import time
from pathlib import Path
from typing import Any, Callable, NamedTuple

from edge_agent.home import AgentHome
from edge_agent.settings import Settings, Wishes
from potluck.errors import PotluckError
from potluck.files import delete_named_like, named_like

_PAUSED, _STOP, _QUESTION, _ANSWER = "paused", "stop", "status.asked", "status.json"
_CHANGE = r"change-[0-9a-f]{8}"
_PATIENCE = 15.0


class Change(NamedTuple):
    request: Path
    settings: Settings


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

    def ask_to_change(self, wishes: Wishes) -> bool:
        """False if no agent is running. It waits for as long as the agent takes to read its data."""
        request = self._home.path / f"change-{secrets.token_hex(4)}.asked"
        try:
            while not (answer := self._home.read_json(request.with_suffix(".json").name)):
                if not (self._home.in_use or request.with_suffix(".json").exists()):
                    return False
                if not request.exists():  # an agent that is just starting discards what it finds
                    self._home.write_json(request.name, wishes.model_dump())
                time.sleep(0.05)
        finally:
            request.unlink(missing_ok=True)
            request.with_suffix(".json").unlink(missing_ok=True)
        if answer["refusal"]:
            raise PotluckError(answer["refusal"])
        return True

    def next_change(self, current: Settings) -> Change | None:
        for request in named_like(self._home.path, rf"{_CHANGE}\.asked"):
            try:
                if not request.with_suffix(".json").exists() and (
                    asked := self._home.read_json(request.name)
                ):
                    return Change(request, Wishes.model_validate(asked).applied(current))
            except PotluckError as error:
                self.refuse(Change(request, current), str(error))
        return None

    def grant(self, change: Change) -> None:
        self._home.save(change.settings)
        self.refuse(change, "")

    def refuse(self, change: Change, reason: str) -> None:
        self._home.write_json(change.request.with_suffix(".json").name, {"refusal": reason})

    def discard_old_requests(self) -> None:
        self.take_stop()
        delete_named_like(self._home.path, rf"{_CHANGE}\.(asked|json)")

    def clear(self) -> None:
        self.discard_old_requests()
        for name in (_PAUSED, _QUESTION, _ANSWER):
            (self._home.path / name).unlink(missing_ok=True)
