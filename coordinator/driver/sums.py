"""Takes a secure sum through its steps. Nothing of it is stored, so a restart gives it up."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from coordinator.rounds.closing import step_closes_at
from potluck.errors import MalformedError
from potluck.job.quantities import FEWEST_MACHINES
from potluck.secure.collector import Collector
from potluck.secure.member import STEPS
from potluck.secure.vectors import Form, Vector
from protos.v1.device_pb2 import AnswerSumRequest, ConnectReply

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.25
_HELD_BYTES = 256_000_000  # of answers that are on their way in


class Line(NamedTuple):
    """A device's connection."""

    public_key: bytes
    number: int


class Devices(Protocol):
    def send(self, device: str, reply: ConnectReply) -> None: ...
    def line(self, device: str) -> Line | None: ...


class Summed(NamedTuple):
    total: Vector
    devices: list[str]  # whose values are in it


@dataclass
class Traffic:
    """By device."""

    up: Counter[str] = field(default_factory=Counter)
    down: Counter[str] = field(default_factory=Counter)


@dataclass
class _Step:
    name: str
    collector: Collector
    awaited: dict[str, Line]
    traffic: Traffic
    started: float = field(default_factory=time.monotonic)
    heard_at: float = field(default_factory=time.monotonic)
    answers: int = 0
    enough_at: float | None = None
    news: asyncio.Event = field(default_factory=asyncio.Event)
    taking: asyncio.Lock = field(default_factory=asyncio.Lock)

    def __post_init__(self) -> None:
        self.room = asyncio.Semaphore(max(1, _HELD_BYTES // max(1, self.collector.largest_answer)))


class Sums:
    def __init__(self, devices: Devices) -> None:
        self._devices = devices
        self._steps: dict[bytes, _Step] = {}

    async def run(
        self,
        form: Form,
        subjects: Mapping[str, int],
        traffic: Traffic,
        template: str = "",
        scorers: Collection[str] = (),
        fewest: int = FEWEST_MACHINES,
    ) -> Summed:
        """Raises `TooFewError`, or `MalformedError` if a device has given false shares."""
        by_key = {line.public_key: device for device in subjects if (line := self._devices.line(device))}
        collector = Collector(
            form,
            {key: subjects[device] for key, device in by_key.items()},
            template,
            [key for key in by_key if by_key[key] in scorers],
            fewest,
        )
        for name in STEPS:
            questions = await asyncio.to_thread(collector.questions)
            lines = {by_key[key]: line for key in questions if (line := self._devices.line(by_key[key]))}
            step = self._steps[collector.id] = _Step(name, collector, lines, traffic)
            try:
                for device, line in lines.items():
                    self._devices.send(device, reply := ConnectReply(sum=questions[line.public_key]))
                    traffic.down[device] += reply.ByteSize()
                await self._gather(step)
            finally:
                del self._steps[collector.id]
            async with step.taking:  # an answer may be half added
                step.awaited.clear()
        return Summed(await asyncio.to_thread(collector.finish), [by_key[key] for key in collector.included])

    async def take(self, device: str, requests: AsyncIterator[AnswerSumRequest]) -> None:
        """An answer that nobody waits for is dropped."""
        first = await anext(requests, AnswerSumRequest())
        if not ((step := self._steps.get(first.sum)) and step.name == first.step and device in step.awaited):
            return
        if first.refused or first.size > step.collector.largest_answer:
            del step.awaited[device]
            step.news.set()
            return
        async with step.room:
            answer = bytearray(first.chunk)
            while len(answer) < first.size and device in step.awaited:
                if (request := await anext(requests, None)) is None:
                    return  # it was cut off, and may be sent again
                answer += request.chunk
                step.heard_at = time.monotonic()
            # Once all of it is here, a device that hangs up must not leave it half added.
            await asyncio.shield(self._add(step, device, bytes(answer)))

    @staticmethod
    async def _add(step: _Step, device: str, answer: bytes) -> None:
        async with step.taking:
            if device not in step.awaited:
                return
            try:
                await asyncio.to_thread(step.collector.take, step.awaited[device].public_key, answer)
                step.answers += 1
            except MalformedError as error:
                log.warning("device %s is left out of a secure sum: %s", device[:8], error)
            step.awaited.pop(device, None)
            step.traffic.up[device] += len(answer)
            step.heard_at = time.monotonic()
            step.news.set()

    async def _gather(self, step: _Step) -> None:
        """A device whose connection has closed is not waited for."""
        asked, collector = len(step.awaited), step.collector
        masked_bytes = collector.largest_answer * collector.cohort.circle_size * (step.name == "envelopes")
        while any(self._devices.line(device) == line for device, line in step.awaited.items()):
            now = time.monotonic()
            if step.enough_at is None and step.answers >= max(FEWEST_MACHINES, asked // 2 + 1):
                step.enough_at = now
            closes_at = step_closes_at(step.started, step.heard_at, step.enough_at, masked_bytes)
            if now >= closes_at or collector.has_all_it_needs:
                return
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(step.news.wait(), _LOOK_SECONDS)
            step.news.clear()
