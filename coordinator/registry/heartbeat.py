"""The coordinator's last sign of life."""

import time
from typing import Any

from coordinator.registry.database import Database
from coordinator.registry.tables import HeartbeatRow

BEAT_SECONDS = 5.0
_MISSED_BEATS = 3


class Heartbeat:
    def __init__(self, database: Database) -> None:
        self._database = database

    def beat(self, jobs: dict[str, Any], resting: dict[str, str], running: bool = True) -> None:
        with self._database.writing() as session:
            session.merge(HeartbeatRow(id=1, at=time.time(), running=running, jobs=jobs, resting=resting))

    def last(self) -> HeartbeatRow:
        """`running` is false too if it has gone silent, as after a crash or on a full disk."""
        with self._database.reading() as session:
            row = session.get(HeartbeatRow, 1)
        if row and row.running and time.time() - row.at < _MISSED_BEATS * BEAT_SECONDS:
            return row
        return HeartbeatRow(at=row.at if row else 0.0, running=False, jobs={}, resting={})
