"""The running agent: its slots, its connection, and what it shows."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import time
from collections import deque
from typing import Any, Callable, Coroutine, NamedTuple

import psutil

from edge_agent.budget import Ledger
from edge_agent.control import Change, Control
from edge_agent.data.cache import Cache
from edge_agent.data.offers import LocalData, device_features
from edge_agent.data.site_cache import DataCache
from edge_agent.display import status_line
from edge_agent.guest import Guest
from edge_agent.home import AgentHome
from edge_agent.link.connection import Connection
from edge_agent.machine.hardware import check_machine, describe_hardware, usable_cores
from edge_agent.machine.jetson import find_jetson, gpu_share
from edge_agent.settings import Settings, parse_accelerators
from edge_agent.threads import in_daemon_thread
from edge_agent.traffic.meter import PACKET_BYTES, SIGN_IN_BYTES, Meter
from edge_agent.work.assignments import Assignments
from edge_agent.work.charges import Charges
from edge_agent.work.exports import Exports
from edge_agent.work.outbox import Outbox
from edge_agent.work.scripts import Scripts
from edge_agent.work.slot import Slot
from edge_agent.work.sums import Sums
from potluck.data.survey import Survey
from potluck.privacy import accounting
from potluck.secure.surveys import sums_of
from potluck.secure.vectors import Vector
from potluck.text import printable
from potluck.transport.address import Address
from potluck.transport.tokens import Token
from potluck.units import count
from protos.v1.device_pb2 import ConnectReply, Describe, Hardware, Heartbeat, Hello, Offer
from protos.v1.worker_pb2 import Probe

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_PROGRESS_SECONDS = 1.0
_SURVEYS_KEPT = 8


class Terms(NamedTuple):
    """The options of one run, which are not saved."""

    invite: Token | None
    first_patience: float
    idle_limit: float
    works: bool  # or it only joins


class Agent:
    def __init__(self, home: AgentHome, settings: Settings, meter: Meter, terms: Terms) -> None:
        self._home, self._settings, self._meter, self._terms = home, settings, meter, terms
        self._invite = terms.invite
        self._offers: list[Offer] = []
        self._features = device_features(settings)
        self._nearby = DataCache(settings.data_cache) if settings.data_cache else None
        self._cache = Cache(home.cache, settings.cache_size, self._nearby)
        self._slots: list[Slot] = []
        self._hardware = Hardware()
        self._idle_reason = ""
        self._questions: asyncio.Queue[Describe] = asyncio.Queue()
        self._deleted_jobs: asyncio.Queue[str] = asyncio.Queue()
        # The first and the latest of an unbroken run of pulses that say that no job is active.
        self._jobless: tuple[float, float] | None = None
        self._control, self._answered = Control(home), asyncio.Event()
        self._change: Change | None = None
        pin = terms.invite.pin if terms.invite else settings.pinned_key
        self._connection = Connection(Address.parse(settings.coordinator), pin, key := home.key(), self)
        self._outbox = Outbox(home.outbox)
        self._sums = Sums(key, self._connection, meter)
        self._assignments = Assignments(self._slots, self._outbox, self._connection, meter, self._sums)
        self._exports = Exports(settings.export, self._connection, meter)
        self._guest = Guest(settings, self._control, meter, self._assignments, self._slots)

    @property
    def started(self) -> bool:
        return bool(self._hardware.accelerators)

    async def run(self, stop: asyncio.Event, on_started: Callable[[], None] | None) -> Change | None:
        """Gives the change that it has ended for, if any."""
        tasks = [
            asyncio.ensure_future(w)
            for w in (
                stop.wait(),
                self._work(on_started),
                self._tend(),
                self._guest.watch_sensors(),
                self._guest.watch_other_work(),
                self._tell_progress(),
                self._sums.run(),
                self._forget_deleted_jobs(),
                *([] if self._terms.works else [self._answered.wait()]),
            )
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
            change = None if stop.is_set() else self._change
            if self._terms.works:
                log.info("starting again, with the new options" if change else "stopping")
            return change
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, self._assignments.stop(), return_exceptions=True)
            await asyncio.gather(*(slot.worker.stop() for slot in self._slots))
            self._outbox.sweep()

    def hello(self) -> Hello:
        return Hello(
            invite_secret=self._invite.secret if self._invite else b"",
            name=self._settings.name,
            hardware=self._hardware,
            features=self._features,
            offers=self._offers,
            held_assignments=self._assignments.held,
            resting=self._resting,
            ephemeral=self._settings.ephemeral,
            cached_jobs=self._cache.jobs(),
        )

    def heartbeat(self) -> Heartbeat:
        held = self._assignments.held.items()
        beat = Heartbeat(
            resting=self._resting,
            temperature=self._guest.readings.temperature,
            losses={number: work.loss for number, work in held if work.loss is not None},
            starting=[number for number, work in held if work.starting],
            slowed={number: seconds for number, work in held if (seconds := work.slowed(self._meter))},
        )
        self._meter.count("up", PACKET_BYTES + beat.ByteSize())
        return beat

    @property
    def _resting(self) -> str:
        return self._guest.rest.reason if self._terms.works else "being set up"

    def on_known(self, pin: bytes) -> None:
        self._settings.pin = pin.hex()
        if self._settings != self._home.settings():
            self._home.save(self._settings)
        self._meter.count("down", SIGN_IN_BYTES)

    def on_reply(self, reply: ConnectReply) -> None:
        self._answered.set()
        self._meter.count("down", PACKET_BYTES + reply.ByteSize())
        now, jobless = time.monotonic(), reply.pulse.no_active_job and not self._assignments.held
        self._jobless = ((self._jobless[0] if self._jobless else now), now) if jobless else None
        if reply.HasField("welcome"):
            # It is spent, but an ephemeral device needs it again if it is forgotten while it is cut off.
            self._invite = self._invite if self._settings.ephemeral else None
        elif reply.HasField("assignment"):
            self._idle_reason = ""
            self._assignments.accept(reply.assignment)
        elif reply.HasField("describe"):
            self._questions.put_nowait(reply.describe)
        elif reply.HasField("sum"):
            self._sums.questions.put_nowait(reply.sum)
        elif reply.job_ended:
            for number, slot in enumerate(self._slots):
                slot.release(self._cache.job_folder(reply.job_ended, number))
        elif reply.job_deleted:
            self._deleted_jobs.put_nowait(reply.job_deleted)
        elif reply.HasField("wrap_up"):
            self._assignments.hurry(reply.wrap_up.assignment)
        elif reply.HasField("outcome"):
            self._assignments.end(reply.outcome)
            self._exports.news.set()
        elif reply.HasField("pulse") and not self._assignments.held and not self._resting:
            reason = printable(reply.pulse.idle_reason)
            if reason and reason != self._idle_reason and not reply.pulse.mid_round:
                log.info("idle: %s", reason)
            self._idle_reason = reason

    def describe(self) -> str:
        if not self.started:
            return "reading its data, and testing this machine's hardware"
        if self._hung_up:
            return f"idle: {self._guest.rest}"
        idle = str(self._guest.rest) or self._idle_reason or "waiting for the next round"
        parts = [
            self._connection.trouble,
            self._connection.trouble and str(self._guest.rest),
            *map(str, self._assignments.held.values()),
        ]
        doing = "; ".join(filter(None, parts)) or f"idle: {idle}"
        accepted = self._assignments.accepted
        return f"{doing} ({count(accepted, 'update')} accepted in this run)" if accepted else doing

    async def _work(self, on_started: Callable[[], None] | None) -> None:
        check_machine(parse_accelerators(self._settings.accelerator))
        data, self._offers = await in_daemon_thread(self._read_offers)
        await self._start_slots(data)
        if on_started:
            on_started()
        beside = [
            asyncio.ensure_future(self._exports.run(self._slots[0], lambda: self._guest.keeps_away)),
            asyncio.ensure_future(self._describe_data(data)),
        ]
        try:
            while True:
                await _until(lambda: not self._hung_up)
                patience = None if self._settings.pin else self._terms.first_patience
                await _first_of(self._connection.run(patience), _until(lambda: self._hung_up))
        finally:
            for task in beside:
                task.cancel()

    @property
    def _hung_up(self) -> bool:
        """Heartbeats alone come to 300 MB a month."""
        return self._terms.works and self._guest.readings.traffic_spent and not self._assignments.held

    def _read_offers(self) -> tuple[LocalData, list[Offer]]:
        if self._settings.max_epsilon:
            accounting.library()
        shortcut = self._nearby.file if self._nearby else None
        data = LocalData(self._settings.data, self._home.cache / "fetched", shortcut)
        offers = data.offers((trust := self._settings.trust).owner_code)
        for offer in offers if trust.secure_only or trust.max_epsilon else ():
            offer.ClearField("samples")
        for offer in offers if trust.max_epsilon else ():
            offer.ClearField("shape")
        return data, offers

    async def _start_slots(self, data: LocalData) -> None:
        scripts = Scripts(self._home, self._cache, data, self._settings.node_config)
        charges = Charges(Ledger(self._home.ledger, self._settings.max_epsilon), data)
        wanted = parse_accelerators(self._settings.accelerator)
        # By default one core is left for the volunteer.
        threads = self._settings.threads or max(1, (usable_cores() - 1) // len(wanted))
        probes = []
        gpu_memory = self._settings.gpu_memory
        if jetson := find_jetson():
            log.info("this is %s", jetson)
            gpu_memory = gpu_memory or gpu_share(psutil.virtual_memory().total)
        while wanted:
            request = Probe(accelerator=wanted.pop(0), threads=threads, gpu_memory=gpu_memory)
            self._slots.append(Slot(request, self._cache, data, scripts, self._settings.trust, charges))
            probe = await self._slots[-1].start()
            probes.append(probe)
            wanted.extend(probe.others)
            if probe.notice:
                log.warning("%s", probe.notice)
            detail = count(threads, "thread") if probe.chosen.id == "cpu" else probe.chosen.id
            log.info("training on %s (%s), with torch %s", probe.chosen.name, detail, probe.torch)
        self._hardware = describe_hardware(probes)

    async def _tend(self) -> None:
        with status_line(self.describe) as redraw:
            while not self._control.take_stop():
                if self._jobless and self._jobless[1] - self._jobless[0] >= self._terms.idle_limit:
                    log.info("the work is done: no job is queued or running")
                    return
                if self.started and not self._change:
                    self._take_change()
                self._guest.heed(self.started, self._tell_rest)
                if self._guest.ready_for_change:
                    return
                self._control.answer(self._status)
                self._outbox.sweep()
                redraw()
                await asyncio.sleep(_TICK_SECONDS)
        self._change = None

    def _tell_rest(self) -> None:
        self._idle_reason = ""
        self._connection.beat()

    def _take_change(self) -> None:
        if not (change := self._control.next_change(self._settings)):
            return
        if not change.settings.differs_in_limits_alone(self._settings):
            self._change = change
            self._guest.prepare_for(change.settings)
            return
        for name, value in change.settings:  # in place, since the meter and the guest have them too
            setattr(self._settings, name, value)
        log.info("took up the new limits")
        with contextlib.suppress(OSError):  # with a full disk, the command goes on waiting
            self._control.grant(change)

    async def _tell_progress(self) -> None:
        while True:
            await asyncio.sleep(_PROGRESS_SECONDS)
            held = self._assignments.held.values()
            if any(work.stage == "training" or work.starting or work.slowed(self._meter) for work in held):
                self._connection.beat()

    async def _forget_deleted_jobs(self) -> None:
        while True:
            job = await self._deleted_jobs.get()
            with contextlib.suppress(OSError):  # the next connection brings it up again
                for folder in self._cache.folders_of(job):
                    for slot in self._slots:
                        await slot.unload(folder)
                self._cache.forget(job)

    async def _describe_data(self, data: LocalData) -> None:
        offered: deque[contextlib.ExitStack] = deque()
        while True:
            question = await self._questions.get()
            answer, survey = await in_daemon_thread(
                functools.partial(data.describe, question, self._settings.trust)
            )
            if survey:
                offered.append(kept := contextlib.ExitStack())
                kept.enter_context(self._sums.offering(question.id, functools.partial(_laid_out, survey)))
                if len(offered) > _SURVEYS_KEPT:
                    offered.popleft().close()
            self._connection.answer(answer)

    def _status(self) -> dict[str, Any]:
        starting, offline = not self.started, self._connection.trouble and not self._hung_up
        busy = "working" if self._assignments.held else "resting" if self._resting else "idle"
        return {
            "name": self._settings.name,
            "coordinator": self._settings.coordinator,
            "state": "starting" if starting else "offline" if offline else busy,
            "reason": self.describe(),
            "accelerators": [accelerator.name for accelerator in self._hardware.accelerators],
            "temperature": self._guest.readings.temperature,
            "updates_accepted": self._assignments.accepted,
            "traffic": self._meter.usage._asdict(),
        }


def _laid_out(survey: Survey, template: str) -> Vector:
    return sums_of(survey, Survey.model_validate_json(template))


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():
        await asyncio.sleep(_TICK_SECONDS)


async def _first_of(*steps: Coroutine[Any, Any, None]) -> None:
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
