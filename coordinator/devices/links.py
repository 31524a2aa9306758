"""The connections that are open now."""

import asyncio
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import grpc

from coordinator.driver.sums import Line
from coordinator.registry.tables import DeviceRow
from potluck.transport.protocol import HEARTBEAT_SECONDS, SILENT_BEATS, SLOWEST_HEARTBEAT
from protos.v1.device_pb2 import ConnectReply, Describe, Description

_IDLE_BEATS_A_SECOND = 100
_ANSWER_SECONDS = 600.0  # a device reads through its data first


class Refusal(Exception):
    """Ends a call with a status and a message for the volunteer."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Ending:
    reason: str  # for the registry
    refusal: Refusal | None = None


@dataclass(eq=False)
class Link:
    device: DeviceRow
    connection: int
    features: frozenset[str]
    held: frozenset[int]
    resting: str
    cached_jobs: frozenset[str] = frozenset()
    temperature: float | None = None
    losses: dict[int, float] = field(default_factory=dict)  # of the assignments in training
    welcomed: bool = False
    heard_at: float = field(default_factory=time.monotonic)
    credential: str = field(default_factory=lambda: secrets.token_urlsafe(24), repr=False)
    outbox: asyncio.Queue[ConnectReply] = field(default_factory=asyncio.Queue)
    ending: asyncio.Future[Ending] = field(default_factory=asyncio.Future)
    questions: dict[int, asyncio.Future[Description]] = field(default_factory=dict)
    pace: float = HEARTBEAT_SECONDS  # what the device was last told
    _watch: asyncio.TimerHandle | None = None

    def heard(self) -> None:
        self.heard_at = time.monotonic()

    def set_pace(self, seconds: float) -> None:
        """From here on, a device that misses a few heartbeats at this pace is taken to be gone."""
        quicker, self.pace = seconds < self.pace, seconds
        if quicker or not self._watch:
            self.heard()
            self._mind_silence()

    def _mind_silence(self) -> None:
        if self._watch:
            self._watch.cancel()
        limit = SILENT_BEATS * self.pace
        if (left := self.heard_at + limit - time.monotonic()) <= 0:
            reason = f"silent for {limit:.0f} s"
            self.end(reason, Refusal(grpc.StatusCode.UNAVAILABLE, f"this device was {reason}."))
        elif not self.ending.done():
            self._watch = asyncio.get_running_loop().call_later(left, self._mind_silence)

    def hear_answer(self, description: Description) -> None:
        if asked := self.questions.pop(description.id, None):
            asked.set_result(description)

    def end(self, reason: str, refusal: Refusal | None = None) -> None:
        if not self.ending.done():
            self.ending.set_result(Ending(reason, refusal))
        if self._watch:
            self._watch.cancel()


class Links:
    def __init__(self) -> None:
        self.by_device: dict[str, Link] = {}
        self._by_credential: dict[str, Link] = {}
        self._deleted_jobs: set[str] = set()

    @property
    def idle_pace(self) -> float:
        """In a large fleet, heartbeats from devices with no work would take all of the server's time."""
        return min(max(HEARTBEAT_SECONDS, len(self.by_device) // _IDLE_BEATS_A_SECOND), SLOWEST_HEARTBEAT)

    def add(self, link: Link) -> None:
        self.by_device[link.device.id] = self._by_credential[link.credential] = link

    def remove(self, link: Link) -> bool:
        """False if the device has a newer connection."""
        del self._by_credential[link.credential]
        if self.by_device.get(link.device.id) is not link:
            return False
        del self.by_device[link.device.id]
        return True

    def holder(self, credential: str) -> Link:
        link = self._by_credential.get(credential)
        if link is None or not link.welcomed or link.ending.done():
            raise Refusal(grpc.StatusCode.UNAUTHENTICATED, "this credential is not valid. Sign in again.")
        return link

    def send(self, device: str, reply: ConnectReply) -> None:
        """A message to a device that is offline is dropped. Its Hello brings it up to date."""
        if (link := self.by_device.get(device)) and link.welcomed:
            link.outbox.put_nowait(reply)

    def line(self, device: str) -> Line | None:
        link = self.by_device.get(device)
        return Line(link.device.public_key, link.connection) if link and link.welcomed else None

    def forget_jobs(self, jobs: Iterable[str]) -> None:
        """Tells devices that these are deleted: those that are online now, and the others as they return."""
        for short in (job[:16] for job in jobs):
            self._deleted_jobs.add(short)
            for device in self.by_device:
                self.send(device, ConnectReply(job_deleted=short))

    def tell_deletions(self, link: Link) -> None:
        for short in link.cached_jobs & self._deleted_jobs:
            link.outbox.put_nowait(ConnectReply(job_deleted=short))

    async def ask(self, device: str, question: Describe) -> Description | None:
        """None if the device goes away, or never answers."""
        if not (link := self.by_device.get(device)):
            return None
        answer = link.questions[question.id] = asyncio.Future()
        self.send(device, ConnectReply(describe=question))
        endings: list[asyncio.Future[Any]] = [answer, link.ending]
        await asyncio.wait(endings, timeout=_ANSWER_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        link.questions.pop(question.id, None)
        return answer.result() if answer.done() else None
