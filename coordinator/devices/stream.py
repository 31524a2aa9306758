"""One device's long-lived stream, from challenge to goodbye."""

import asyncio
import itertools
import math
import secrets
import time

import grpc
from grpc import StatusCode

from coordinator.devices.links import Link, Refusal
from coordinator.devices.roster import Roster
from coordinator.devices.visits import Visits
from coordinator.driver.failures import blames_job, has_spent_budget, outcome_of, reason_of, script_reason
from coordinator.driver.loop import Driver
from coordinator.jobs.models import Models
from coordinator.registry import Registry
from coordinator.registry.ephemeral import SAID_GOODBYE
from coordinator.rounds import events
from coordinator.states import JobCode, Outcome
from coordinator.storage.outages import Storage
from potluck.errors import Code
from potluck.job.recipe import CodeRecipe
from potluck.text import printable
from potluck.transport import protocol
from protos.v1 import device_pb2
from protos.v1.device_pb2 import Challenge, ConnectReply, ConnectRequest, Failure, Hello, Pulse

Context = grpc.aio.ServicerContext[ConnectRequest, ConnectReply]
MAX_SIGN_INS = 512
_SLOWED_NEWS = 0.1  # seconds
_UNKNOWN = "the coordinator has no record of it"


class Streams:
    def __init__(
        self, roster: Roster, driver: Driver, registry: Registry, storage: Storage, models: Models
    ) -> None:
        self._storage, self._runs, self._visits = storage, models.states.runs, Visits(registry, models)
        self._roster, self._driver, self._registry = roster, driver, registry
        self._signing_in = 0

    async def serve(self, context: Context) -> None:
        if self._signing_in >= MAX_SIGN_INS:
            raise Refusal(
                StatusCode.RESOURCE_EXHAUSTED, f"{MAX_SIGN_INS} devices are signing in. Try again shortly."
            )
        self._signing_in += 1
        try:
            hello, link = await self._sign_in(context)
        finally:
            self._signing_in -= 1
        if not isinstance(link, Link):
            await context.write(link)
            if hello.purpose == Hello.PURPOSE_VISIT and link.HasField("welcome"):
                await self._visits.serve(protocol.device_id(hello.public_key), context)
            return
        tasks = [
            asyncio.create_task(work) for work in (self._listen(link, context), self._speak(link, context))
        ]
        for task in tasks:
            task.add_done_callback(lambda done: _ended(link, done))
        try:
            link.set_pace(protocol.HEARTBEAT_SECONDS)
            if refusal := (await asyncio.shield(link.ending)).refusal:
                raise refusal
        finally:
            for task in tasks:
                task.cancel()
            self._roster.sign_out(link)

    async def _sign_in(self, context: Context) -> tuple[Hello, Link | ConnectReply]:
        nonce = secrets.token_bytes(32)
        await context.write(ConnectReply(challenge=Challenge(nonce=nonce, protocol=protocol.REVISION)))
        try:
            first = await asyncio.wait_for(context.read(), protocol.SILENCE_SECONDS)
        except TimeoutError:
            raise Refusal(StatusCode.DEADLINE_EXCEEDED, "the challenge was not answered in time.") from None
        if not isinstance(first, ConnectRequest) or not first.HasField("hello"):
            raise Refusal(StatusCode.INVALID_ARGUMENT, "the first message must be a Hello.")
        signing_in = asyncio.create_task(
            self._roster.sign_in(first.hello, nonce, context.peer().rpartition(":")[0])
        )
        try:
            return first.hello, await asyncio.shield(signing_in)
        except asyncio.CancelledError:  # the device hung up, and its connection is recorded all the same
            signing_in.add_done_callback(self._abandon)
            raise

    def _abandon(self, signing_in: asyncio.Task[Link | ConnectReply]) -> None:
        if (
            not signing_in.cancelled()
            and not signing_in.exception()
            and isinstance(link := signing_in.result(), Link)
        ):
            self._roster.sign_out(link)

    async def _listen(self, link: Link, context: Context) -> None:
        while isinstance(request := await context.read(), ConnectRequest):
            link.heard()
            if request.HasField("goodbye"):
                link.end(SAID_GOODBYE)
            elif request.HasField("heartbeat"):
                self._on_heartbeat(link, request.heartbeat)
            elif request.HasField("failure") and link.welcomed:
                await self._on_failure(link, request.failure)
            elif request.HasField("description"):
                link.hear_answer(request.description)

    async def _on_failure(self, link: Link, failure: Failure) -> None:
        if assignment := self._driver.view.awaited_from(link.device.id, failure.assignment):
            if isinstance(recipe := self._runs[assignment.job].prepared.recipe, CodeRecipe):
                reason, blames = script_reason(failure, recipe), blames_job(failure)
            else:
                reason, blames = reason_of(failure, recipe.inputs.column_names), False
            # As under Flower, a node that raises gives an error reply, and stays.
            stays = assignment.message and failure.code == Code.SCRIPT_RAISED
            outcome = Outcome.FAILED if stays else outcome_of(failure)
            await self._driver.deliver(
                events.AssignmentFailed(assignment.id, outcome, reason, blames, has_spent_budget(failure))
            )

    def _on_heartbeat(self, link: Link, heartbeat: device_pb2.Heartbeat) -> None:
        known = heartbeat.HasField("temperature") and math.isfinite(heartbeat.temperature)
        link.temperature = heartbeat.temperature if known else None
        link.losses = {number: loss for number, loss in heartbeat.losses.items() if math.isfinite(loss)}
        if (resting := printable(heartbeat.resting, 100)) != link.resting:
            link.resting = resting
            self._driver.post(events.DeviceResting(link.device.id, resting))
        for number in heartbeat.starting[: protocol.MAX_SLOTS]:
            if (assignment := self._driver.view.awaited_from(link.device.id, number)) and assignment.message:
                self._driver.post(events.AppStarting(assignment.job, number))
        for number, seconds in itertools.islice(heartbeat.slowed.items(), protocol.MAX_SLOTS):
            assignment = self._driver.view.awaited_from(link.device.id, number)
            if assignment and assignment.slowed + _SLOWED_NEWS < seconds < math.inf:
                self._driver.post(events.AssignmentSlowed(number, seconds))
        if link.outbox.empty():  # a device that never reads must not fill our memory
            reason, code = self._driver.view.idle_reason(link.device.id, time.monotonic())
            trouble = self._storage.trouble
            pulse = Pulse(
                idle_reason=trouble or reason,
                no_active_job=not any(job.state.active for job in self._driver.view.jobs.values()),
                mid_round=code == JobCode.MID_ROUND and not trouble,
            )
            link.outbox.put_nowait(ConnectReply(pulse=pulse))

    async def _speak(self, link: Link, context: Context) -> None:
        async def write(reply: ConnectReply) -> None:
            if reply.WhichOneof("kind") in ("welcome", "pulse", "assignment"):
                working = self._driver.view.has_work(link.device.id)
                link.set_pace(protocol.HEARTBEAT_SECONDS if working else self._roster.links.idle_pace)
                reply.heartbeat_seconds = link.pace
            await context.write(reply)

        while not link.welcomed or not link.outbox.empty():
            await write(await link.outbox.get())
        # What the device holds may have ended while it was away, or be from after a backup that was restored.
        held = list(link.held)[: 4 * protocol.MAX_SLOTS]
        rows = await asyncio.to_thread(self._registry.assignments.get, held) if held else []
        own = {row.id: row for row in rows if row.device_id == link.device.id}
        for number in held:
            if not (row := own.get(number)) or row.ended_at is not None:
                outcome, reason = (row.outcome, row.reason) if row else (Outcome.CANCELLED, _UNKNOWN)
                ending = device_pb2.Outcome(assignment=number, outcome=outcome, reason=reason)
                await context.write(ConnectReply(outcome=ending))
        while True:
            await write(await link.outbox.get())


def _ended(link: Link, task: asyncio.Task[None]) -> None:
    error = None if task.cancelled() else task.exception()
    link.end("the connection broke" if error else "the connection closed")
