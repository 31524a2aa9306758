"""The processes that hold jobs' models in memory, one for each job at work."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

from coordinator.aggregation.messages import Reply, Request, Settings
from coordinator.jobs.run import Run
from potluck.errors import PotluckError
from potluck.transport.worker import WorkerProcess
from protos.v1.worker_pb2 import WorkerRequest

_MOST_PROCESSES = 4  # more jobs than this share them, and each turn pays for a replay


class AggregatorError(PotluckError):
    """No aggregator can be had for the job."""


class Held(NamedTuple):
    version: int
    published_hash: str  # a step that was never committed has the number, and not the hash
    with_published: bool


class Aggregator:
    def __init__(self) -> None:
        self.process, self.lock = WorkerProcess("coordinator.aggregation"), asyncio.Lock()
        self.opened: str | None = None  # a job
        self.held: Held | None = None
        self.settings: Settings | None = None
        self.used_at, self.dismissed = time.monotonic(), False

    async def ask(self, request: Request) -> Reply:
        if self.dismissed:
            raise AggregatorError("the job has ended.")
        try:
            reply = await self.process.call(WorkerRequest(aggregate=request.model_dump_json()))
        except BaseException:
            if not (request.measure and self.process.running):  # a bad update changes nothing
                self.opened = self.held = None
            raise
        return Reply.model_validate_json(reply.text)

    async def follow(self, run: Run) -> None:
        """Gives it the settings of the round that it works on next."""
        if (settings := Settings(spec=run.spec, recipe=run.prepared.recipe)) != self.settings:
            await self.ask(Request(change=settings))
            self.settings = settings


class Aggregators:
    def __init__(self) -> None:
        self._spare: Aggregator | None = None  # it has loaded torch, which takes seconds
        self._by_job: dict[str, Aggregator] = {}

    async def start(self) -> None:
        self._spare = Aggregator()
        await self._spare.process.start()

    @contextlib.asynccontextmanager
    async def turn(self, job: str) -> AsyncIterator[Aggregator]:
        while True:
            async with (aggregator := self._for(job)).lock:
                if self._by_job.get(job) is not aggregator and not aggregator.dismissed:
                    continue  # it was released during the wait
                if not aggregator.process.running:
                    aggregator.opened = aggregator.held = None
                aggregator.used_at = time.monotonic()
                yield aggregator
                return

    def _for(self, job: str) -> Aggregator:
        if job not in self._by_job:
            crowded = len(self._by_job) >= _MOST_PROCESSES
            quiet = [other for other, one in self._by_job.items() if crowded and not one.lock.locked()]
            if quiet:
                self._by_job[job] = self._by_job.pop(min(quiet, key=self.idle_since))
            else:
                self._by_job[job], self._spare = self._spare or Aggregator(), None
        return self._by_job[job]

    def idle_since(self, job: str) -> float:
        return self._by_job[job].used_at if job in self._by_job else 0.0

    @property
    def jobs(self) -> list[str]:
        return list(self._by_job)

    async def release(self, job: str) -> None:
        """Frees the job's memory, once the work in hand is done."""
        if not (aggregator := self._by_job.get(job)):
            return
        async with aggregator.lock:
            if self._by_job.get(job) is not aggregator:
                return
            del self._by_job[job]
            aggregator.opened = aggregator.held = None
            if self._spare or not aggregator.process.running:
                await aggregator.process.stop()
            else:
                self._spare = aggregator
                with contextlib.suppress(PotluckError):
                    await aggregator.ask(Request())

    async def dismiss(self, job: str) -> None:
        """Ends the work in hand, as an owner's strategy that never returns."""
        if (aggregator := self._by_job.get(job)) and aggregator.lock.locked():
            self._by_job.pop(job).dismissed = True
            await aggregator.process.stop()

    async def stop(self) -> None:
        everyone = filter(None, [self._spare, *self._by_job.values()])
        await asyncio.gather(*(aggregator.process.stop() for aggregator in everyone))
