"""The coordinator's side of a ServerApp's Grid. It answers from the journal, and else from the fleet."""

import asyncio
import contextlib
import math
import time
from typing import Any

import xxhash

from coordinator.apps.journal import Journal
from coordinator.driver.loop import Driver
from coordinator.driver.mailbox import Push
from coordinator.registry import Registry
from coordinator.registry.ephemeral import GONE
from coordinator.rounds import events
from coordinator.rounds.apps import clock_start
from coordinator.rounds.state import Job, Message
from coordinator.states import Outcome
from coordinator.storage.blobs import Hold, Store
from coordinator.storage.outages import Storage

_IN_VAIN_SECONDS = 5.0
Answer = tuple[dict[str, Any], bytes]


class Grid:
    def __init__(
        self, job: Job, journal: Journal, driver: Driver, registry: Registry, store: Store, storage: Storage
    ) -> None:
        self._job, self.journal, self._driver = job, journal, driver
        self._registry, self._store, self._insist = registry, store, storage.insist
        self._kept: set[str] = set()  # the blobs that are known to be in the store
        self._holding = contextlib.ExitStack()
        self._listed: tuple[list[str], float] | None = (
            None  # since the last message: the nodes, and from when
        )
        self.rounds = 0

    async def answer(self, call: dict[str, Any], content: bytes) -> Answer:
        match call["kind"]:
            case "nodes":
                return {"nodes": await self._nodes()}, b""
            case "push":
                return await self._push([Message(**one) for one in call["messages"]], call["in_order"]), b""
            case "blob":
                hold: Hold = self._holding.enter_context(self._store.holding())
                self._kept.add((await self._insist(lambda: hold.put(content))).digest)
                return {}, b""
            case "wait":
                timeout = math.inf if call["timeout"] is None else call["timeout"]
                return {"ended": await self._wait(call["numbers"], timeout)}, b""
        return await self._insist(lambda: self._reply(call["number"]))

    def close(self) -> None:
        self._holding.close()

    async def _nodes(self) -> list[int]:
        if (nodes := self.journal.recall("nodes")) is not None:
            return nodes
        while (devices := self._driver.view.nodes(self._job)) is None:
            await self._driver.next_turn()
        if not self._listed or self._listed[0] != devices:
            self._listed = devices, time.monotonic()
        if (in_vain := time.monotonic() - self._listed[1] > _IN_VAIN_SECONDS) != self._job.wants_nodes:
            self._driver.post(events.AppPolled(self._job.id, in_vain))
        self.journal.note("nodes", nodes := [int(device, 16) for device in devices])
        return nodes

    async def _push(self, messages: list[Message], in_order: bool) -> dict[str, Any]:
        """The app makes one push at a time."""
        self.rounds = max(self.rounds, *(message.round for message in messages))
        if (numbers := self.journal.match(messages, in_order)) is not None:
            return {"numbers": numbers}
        if missing := {digest for message in messages for digest, _ in message.blobs} - self._kept:
            return {"missing": sorted(missing)}
        while not self._job.state.active:
            await self._driver.next_turn()
        devices = [f"{message.node:016x}" for message in messages]
        if away := set(devices) - self._driver.view.online.keys():  # an ephemeral one may be forgotten by now
            away -= {row.id for row in await self._insist(lambda: self._registry.devices.among(away))}
        addressed = tuple((GONE if d in away else d, m) for d, m in zip(devices, messages, strict=True))
        push = Push(self.journal.take_fresh())
        await self._driver.deliver(events.MessagesSent(self._job.id, addressed), push)
        if not push.numbers:  # the job has ended
            await asyncio.Future()
        self._kept, self._listed = push.kept, None
        self._holding.close()
        return {"numbers": push.numbers}

    async def _wait(self, numbers: list[int], timeout: float) -> list[int]:
        question = xxhash.xxh3_64_hexdigest(repr(numbers).encode())
        if (ended := self.journal.recall(question)) is not None:
            return ended
        since, job = time.monotonic(), self._job
        while (awaited := [job.assignments[n] for n in numbers if n in job.assignments]) and timeout:
            if (left := clock_start(job, awaited, since) + timeout - time.monotonic()) <= 0:
                break
            await self._driver.next_turn(left)
        ended = [number for number in numbers if number not in job.assignments]
        await self._driver.deliver(events.Tick())  # their outcomes are recorded now
        if job.state.ended:  # and that is no answer for the app to go on from
            await asyncio.Future()
        if awaited:  # a replay finds a whole answer by itself
            self.journal.note(question, ended)
        return ended

    def _reply(self, number: int) -> Answer:
        (row,) = (row for row in self._registry.assignments.get([number]) if row.job_id == self._job.id)
        accepted = row.outcome == Outcome.ACCEPTED
        content = self._store.path(str(row.update_blob)).read_bytes() if accepted else b""
        return {"outcome": row.outcome, "reason": row.reason}, content
