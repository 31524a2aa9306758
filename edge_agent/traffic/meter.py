"""Counts the month's bytes, and spaces them out. The agent and the commands beside it share one allowance."""

from __future__ import annotations

import contextlib
import datetime
import struct
import threading
import time
from typing import Iterator, Literal, NamedTuple

import filelock

from edge_agent.home import AgentHome
from edge_agent.settings import Settings
from potluck.errors import PotluckError

Direction = Literal["up", "down"]

PACKET_BYTES = 150  # what TCP, TLS and HTTP/2 add to a small message, with its acknowledgement
SIGN_IN_BYTES = 6000
_PIECE_SECONDS = 0.2
# After a pause longer than a slow round trip, a transfer starts afresh, with nothing saved up.
_SLACK_SECONDS = 0.5
_LONGEST_QUEUE = 60.0  # a turn that is further away is from before the clock was set
_SAVE_SECONDS, _SAVE_BYTES = 600.0, 10_000_000
_CLOCK_IS_SET = "2025-01"
_TURNS = struct.Struct("<dd")


class Usage(NamedTuple):
    month: str
    up: int = 0
    down: int = 0


def this_month() -> str:
    return f"{datetime.date.today():%Y-%m}"


class Meter:
    """Any thread may use it. It follows `settings` as they change."""

    def __init__(self, home: AgentHome, settings: Settings) -> None:
        self._home, self.settings = home, settings
        self._threads, self._processes = threading.RLock(), filelock.FileLock(home.path / home.TRAFFIC_LOCK)
        self._unsaved: dict[Direction, int] = {"up": 0, "down": 0}
        self._saved, self._saved_at = self._read(), time.monotonic()

    @property
    def usage(self) -> Usage:
        with self._threads:
            saved = _current(self._saved)
            return Usage(saved.month, saved.up + self._unsaved["up"], saved.down + self._unsaved["down"])

    @property
    def spent(self) -> bool:
        _, up, down = self.usage
        return 0 < self.settings.monthly_traffic <= up + down

    def rate(self, direction: Direction) -> int:
        """Bytes a second; 0 for no limit."""
        return self.settings.max_upload if direction == "up" else self.settings.max_download

    def piece(self, direction: Direction, most: int) -> int:
        """How much to move at once, so that a heartbeat never queues for long."""
        return min(most, int(self.rate(direction) * _PIECE_SECONDS) or most)

    def count(self, direction: Direction, size: int) -> None:
        with self._threads:
            self._unsaved[direction] += size
            overdue = time.monotonic() - self._saved_at > _SAVE_SECONDS
            if overdue or self._unsaved[direction] > _SAVE_BYTES:
                self.save()

    def wait_for(self, direction: Direction, size: int) -> float:
        """Takes the next turn for so many bytes, and gives the seconds until they may go."""
        if not (rate := self.rate(direction)):
            return 0.0
        path, place = self._home.path / self._home.TRAFFIC_TURNS, int(direction == "down")
        try:
            path.touch()
            with self._alone(), path.open("r+b") as file:
                turns, now = (
                    list(_TURNS.unpack(file.read(_TURNS.size).ljust(_TURNS.size, b"\0"))),
                    time.time(),
                )
                start = turns[place] if -_SLACK_SECONDS < turns[place] - now < _LONGEST_QUEUE else now
                turns[place] = start + size / rate
                file.seek(0)
                file.write(_TURNS.pack(*turns))
        except OSError:  # a full disk must not lift the limit
            return size / rate
        return max(0.0, turns[place] - now)

    def save(self) -> None:
        """Adds to what the other processes have counted."""
        with contextlib.suppress(OSError), self._alone():
            self._saved, self._saved_at = self._read(), time.monotonic()
            if any(self._unsaved.values()):
                self._home.write_json(self._home.TRAFFIC, (usage := self.usage)._asdict())
                self._saved, self._unsaved = usage, {"up": 0, "down": 0}

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        with self._threads, self._processes.acquire(poll_interval=0.002):
            yield

    def _read(self) -> Usage:
        if (saved := self._home.read_json(self._home.TRAFFIC)) is None:
            return Usage(this_month())
        try:
            return Usage(str(saved["month"]), int(saved["up"]), int(saved["down"]))
        except (KeyError, TypeError, ValueError):
            path = self._home.path / self._home.TRAFFIC
            raise PotluckError(f"{path} is damaged. Delete it, and the month is counted from 0.") from None


def _current(usage: Usage) -> Usage:
    """A Jetson boots with its clock far in the past, and that begins no new month."""
    return usage if (month := this_month()) == usage.month or month < _CLOCK_IS_SET else Usage(month)
