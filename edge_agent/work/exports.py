"""Keeps the newest published model of some jobs in files on this device."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from pathlib import Path
from typing import Callable, Mapping

from edge_agent.link.connection import Connection, GoneError
from edge_agent.link.session import Session
from edge_agent.link.transfers import Transfers
from edge_agent.traffic.meter import Meter
from edge_agent.work.slot import Slot
from potluck.errors import PotluckError, first_line
from protos.v1.device_pb2 import Assignment, FollowRequest

log = logging.getLogger(__name__)
_POLL_SECONDS = 10.0  # for rounds that this device has no part in


class Exports:
    def __init__(self, wanted: Mapping[str, str], connection: Connection, meter: Meter) -> None:
        self._wanted, self._connection, self._meter = wanted, connection, meter
        self._written: dict[str, tuple[str, int]] = {}
        self._troubles: dict[str, str] = {}
        self._refused: dict[str, str] = {}
        self.news = asyncio.Event()

    async def run(self, slot: Slot, must_wait: Callable[[], bool]) -> None:
        while True:
            self.news.clear()
            for job, path in () if must_wait() else self._wanted.items():
                try:
                    await self._refresh(slot, job, Path(path))
                except GoneError:  # a newer round has replaced it already
                    asyncio.get_running_loop().call_later(1, self.news.set)
                except (PotluckError, OSError) as error:
                    if self._troubles.get(job) != first_line(error):
                        log.warning("cannot export %s to %s: %s", job, path, first_line(error))
                    self._troubles[job] = first_line(error)
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self.news.wait(), _POLL_SECONDS)

    async def _refresh(self, slot: Slot, job: str, path: Path) -> None:
        async def ask(session: Session) -> Assignment:
            newest: Assignment = await session.stub.Follow(FollowRequest(job=job), metadata=session.metadata)
            return newest

        newest = await self._connection.call(ask, _ignore)
        if not newest.job and job not in self._troubles:
            self._troubles[job] = "absent"
            log.info('%s is written once this device has helped to train a job "%s"', path, job)
        if not newest.job or (self._written.get(job) == (newest.job, newest.model_version) and path.exists()):
            return
        if self._refused.get(job) == newest.job:
            return
        async with slot.turn:
            newest = await self._connection.call(ask, _ignore)  # the wait may have been a round long
            if newest.job:
                try:
                    transfers = Transfers(self._connection, self._meter, 0, _ignore, _ignore, newest)
                    await slot.export(newest, transfers, path)
                except PotluckError as error:
                    if not error.passing:  # trying again would only push other jobs' models out of memory
                        self._refused[job] = newest.job
                    raise
                self._written[job] = newest.job, newest.model_version
                self._troubles.pop(job, None)
                log.info("wrote the model of %s, round %d, to %s", job, newest.model_version, path)


def _ignore(_news: object) -> None:
    pass
