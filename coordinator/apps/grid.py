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
from potluck.job.features import partition_in

# So many looks at the same nodes, so far apart and with no message between, show that an app wants more.
_LOOKS, _LOOK_SECONDS = 4, 0.1
Answer = tuple[dict[str, Any], bytes]


class Grid:
    def __init__(
        self, job: Job, journal: Journal, driver: Driver, registry: Registry, store: Store, storage: Storage
    ) -> None:
        self._job, self.journal, self._driver = job, journal, driver
        self._registry, self._store, self._insist = registry, store, storage.insist
        self._kept: set[str] = set()  # the blobs that are known to be in the store
        self._holding = contextlib.ExitStack()
        self._listed: list[str] = []
        self._looks, self._looked_at = 0, -math.inf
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

    async def _nodes(self) -> list[list[int | None]]:
        """Each with the partition that its volunteer has chosen, if any."""
        if (nodes := self.journal.recall("nodes")) is not None:
            return nodes
        while (devices := self._driver.view.nodes(self._job)) is None:
            await self._driver.next_turn()
        if devices != self._listed:
            self._listed, self._looks = devices, 0
        if time.monotonic() - self._looked_at > _LOOK_SECONDS:
            self._looks, self._looked_at = self._looks + 1, time.monotonic()
        if (self._looks >= _LOOKS) != self._job.wants_nodes:
            self._driver.post(events.AppPolled(self._job.id, self._looks >= _LOOKS))
        online = self._driver.view.online
        self.journal.note("nodes", nodes := [[int(d, 16), partition_in(online[d].features)] for d in devices])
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
        self._kept, self._looks = push.kept, 0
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
