"""The running agent: its slots, its connection, and what it shows."""

from __future__ import annotations

import asyncio
import logging

from edge_agent.assignments import Assignments
from edge_agent.cache import DEFAULT_SIZE, Cache
from edge_agent.connection import Connection
from edge_agent.display import status_line
from edge_agent.hardware import describe_hardware, describe_offers, usable_cores
from edge_agent.home import AgentHome
from edge_agent.outbox import Outbox
from edge_agent.settings import Settings, parse_accelerators
from edge_agent.slot import Slot
from potluck.job.recipe import FEATURES
from potluck.terminal import stop_signal
from potluck.text import printable
from potluck.transport.address import Address
from potluck.transport.tokens import Token
from potluck.units import count
from protos.v1.device_pb2 import ConnectReply, Hardware, Heartbeat, Hello
from protos.v1.worker_pb2 import Probe

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_UNLOAD_SECONDS = 300.0


class Agent:
    def __init__(self, home: AgentHome, settings: Settings, invite: Token | None) -> None:
        self._home, self._settings, self._invite = home, settings, invite
        self._offers = describe_offers(settings.data)
        self._cache = Cache(home.cache, DEFAULT_SIZE)
        self._slots: list[Slot] = []
        self._hardware = Hardware()
        self._idle_reason = ""
        pin = invite.pin if invite else bytes.fromhex(settings.pin) if settings.pin else None
        self._connection = Connection(Address.parse(settings.coordinator), pin, home.key(), self)
        self._assignments = Assignments(self._slots, Outbox(home.outbox), self._connection)

    async def run(self, first_patience: float) -> None:
        tasks = [
            asyncio.ensure_future(w) for w in (stop_signal().wait(), self._work(first_patience), self._tend())
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
            log.info("stopping. `edge-agent join` goes on from here")
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, self._assignments.stop(), return_exceptions=True)
            await asyncio.gather(*(slot.worker.stop() for slot in self._slots))

    def hello(self) -> Hello:
        return Hello(
            invite_secret=self._invite.secret if self._invite else b"",
            name=self._settings.name,
            hardware=self._hardware,
            features=FEATURES,
            offers=self._offers,
            held_assignments=self._assignments.held,
        )

    def heartbeat(self) -> Heartbeat:
        return Heartbeat()

    def on_known(self, pin: bytes) -> None:
        self._settings.pin = pin.hex()
        if self._settings != self._home.settings():
            self._home.save(self._settings)

    def on_reply(self, reply: ConnectReply) -> None:
        if reply.HasField("assignment"):
            self._idle_reason = ""
            self._assignments.accept(reply.assignment)
        elif reply.HasField("wrap_up"):
            self._assignments.hurry(reply.wrap_up.assignment)
        elif reply.HasField("outcome"):
            self._assignments.end(reply.outcome)
        elif reply.HasField("pulse") and not self._assignments.held:
            reason = printable(reply.pulse.idle_reason)
            # A running round's reason changes all the time, and is for the status line only.
            if reason and reason != self._idle_reason and "updates are in" not in reason:
                log.info("idle: %s", reason)
            self._idle_reason = reason

    def describe(self) -> str:
        if not self._hardware.accelerators:
            return "testing this machine's hardware"
        parts = [self._connection.trouble, *map(str, self._assignments.held.values())]
        doing = "; ".join(filter(None, parts)) or f"idle: {self._idle_reason or 'waiting for the next round'}"
        accepted = self._assignments.accepted
        return f"{doing} ({count(accepted, 'update')} accepted)" if accepted else doing

    async def _work(self, first_patience: float) -> None:
        await self._start_slots()
        await self._connection.run(None if self._settings.pin else first_patience)

    async def _start_slots(self) -> None:
        wanted = parse_accelerators(self._settings.accelerator)
        # By default one core is left for the volunteer.
        threads = self._settings.threads or max(1, (usable_cores() - 1) // len(wanted))
        probes = []
        while wanted:
            self._slots.append(
                Slot(Probe(accelerator=wanted.pop(0), threads=threads), self._cache, self._settings.data)
            )
            probe = await self._slots[-1].start()
            probes.append(probe)
            wanted.extend(probe.others)
            if probe.notice:
                log.warning("%s", probe.notice)
            detail = count(threads, "thread") if probe.chosen.id == "cpu" else probe.chosen.id
            log.info("training on %s (%s), with torch %s", probe.chosen.name, detail, probe.torch)
        for offer in self._offers:
            log.info(
                'offering "%s": %s of shape %s', offer.name, count(offer.samples, "sample"), list(offer.shape)
            )
        self._hardware = describe_hardware(probes)

    async def _tend(self) -> None:
        with status_line(self.describe) as redraw:
            while True:
                redraw()
                for slot in self._slots:
                    await slot.release_if_idle(_UNLOAD_SECONDS)
                await asyncio.sleep(_TICK_SECONDS)
