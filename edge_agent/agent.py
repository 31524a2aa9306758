"""The running agent: its slots, its connection, and what it shows."""

from __future__ import annotations

import asyncio
import contextlib
import datetime
import functools
import logging
import time
from typing import Any

import psutil

from edge_agent.control import Control
from edge_agent.data.cache import Cache
from edge_agent.data.offers import LocalData, device_features
from edge_agent.data.site_cache import DataCache
from edge_agent.display import status_line
from edge_agent.home import AgentHome
from edge_agent.link.connection import Connection
from edge_agent.machine.hardware import check_machine, describe_hardware, usable_cores
from edge_agent.machine.jetson import find_jetson, gpu_share
from edge_agent.machine.limits import Readings, Rest, read_sensors, rest_for
from edge_agent.settings import Settings, parse_accelerators
from edge_agent.threads import in_daemon_thread
from edge_agent.work.assignments import Assignments
from edge_agent.work.exports import Exports
from edge_agent.work.outbox import Outbox
from edge_agent.work.scripts import Scripts
from edge_agent.work.slot import Slot
from potluck.terminal import stop_signal
from potluck.text import printable
from potluck.transport.address import Address
from potluck.transport.tokens import Token
from potluck.units import count
from protos.v1.device_pb2 import ConnectReply, Describe, Hardware, Heartbeat, Hello
from protos.v1.worker_pb2 import Probe

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_SENSOR_SECONDS = 5.0
_LOSS_SECONDS = 1.0
_UNLOAD_SECONDS = 300.0


class Agent:
    def __init__(self, home: AgentHome, settings: Settings, invite: Token | None) -> None:
        self._home, self._settings, self._invite = home, settings, invite
        check_machine(parse_accelerators(settings.accelerator))
        nearby = DataCache(settings.data_cache) if settings.data_cache else None
        self._data = LocalData(settings.data, home.cache / "fetched", nearby.file if nearby else None)
        self._offers, self._features = self._data.offers(settings.trust.owner_code), device_features(settings)
        self._cache = Cache(home.cache, settings.cache_size, nearby)
        self._scripts = Scripts(home, self._cache, self._data, settings.node_config)
        self._slots: list[Slot] = []
        self._hardware = Hardware()
        self._idle_reason = ""
        self._questions: asyncio.Queue[Describe] = asyncio.Queue()
        self._deleted_jobs: asyncio.Queue[str] = asyncio.Queue()
        # The first and the latest of an unbroken run of pulses that say that no job is active.
        self._jobless: tuple[float, float] | None = None
        self._control, self._readings, self._rest = Control(home), Readings(), Rest()
        self._control.take_stop()  # one that an earlier run left
        pin = invite.pin if invite else settings.pinned_key
        self._connection = Connection(Address.parse(settings.coordinator), pin, home.key(), self)
        self._outbox = Outbox(home.outbox)
        self._assignments = Assignments(self._slots, self._outbox, self._connection)
        self._exports = Exports(settings.export, self._connection)

    async def run(self, first_patience: float, idle_limit: float) -> None:
        tasks = [
            asyncio.ensure_future(w)
            for w in (
                stop_signal().wait(),
                self._work(first_patience),
                self._tend(idle_limit),
                self._watch_sensors(),
                self._tell_losses(),
                self._describe_data(),
                self._forget_deleted_jobs(),
            )
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
            log.info("stopping")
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
            features=self._features,
            offers=self._offers,
            held_assignments=self._assignments.held,
            resting=self._rest.reason,
            ephemeral=self._settings.ephemeral,
            cached_jobs=self._cache.jobs(),
        )

    def heartbeat(self) -> Heartbeat:
        losses = {
            number: work.loss for number, work in self._assignments.held.items() if work.loss is not None
        }
        return Heartbeat(
            resting=self._rest.reason,
            temperature=self._readings.temperature,
            losses=losses,
            starting=[number for number, work in self._assignments.held.items() if work.starting],
        )

    def on_known(self, pin: bytes) -> None:
        self._settings.pin = pin.hex()
        if self._settings != self._home.settings():
            self._home.save(self._settings)

    def on_reply(self, reply: ConnectReply) -> None:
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
        elif reply.HasField("pulse") and not self._assignments.held and not self._rest.reason:
            reason = printable(reply.pulse.idle_reason)
            if reason and reason != self._idle_reason and not reply.pulse.mid_round:
                log.info("idle: %s", reason)
            self._idle_reason = reason

    def describe(self) -> str:
        if not self._hardware.accelerators:
            return "testing this machine's hardware"
        idle = str(self._rest) or self._idle_reason or "waiting for the next round"
        parts = [
            self._connection.trouble,
            self._connection.trouble and str(self._rest),
            *map(str, self._assignments.held.values()),
        ]
        doing = "; ".join(filter(None, parts)) or f"idle: {idle}"
        accepted = self._assignments.accepted
        return f"{doing} ({count(accepted, 'update')} accepted)" if accepted else doing

    async def _work(self, first_patience: float) -> None:
        await self._start_slots()
        exporting = asyncio.ensure_future(self._exports.run(self._slots[0]))
        try:
            await self._connection.run(None if self._settings.pin else first_patience)
        finally:
            exporting.cancel()

    async def _start_slots(self) -> None:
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
            self._slots.append(Slot(request, self._cache, self._data, self._scripts, self._settings.trust))
            probe = await self._slots[-1].start()
            probes.append(probe)
            wanted.extend(probe.others)
            if probe.notice:
                log.warning("%s", probe.notice)
            detail = count(threads, "thread") if probe.chosen.id == "cpu" else probe.chosen.id
            log.info("training on %s (%s), with torch %s", probe.chosen.name, detail, probe.torch)
        self._hardware = describe_hardware(probes)

    async def _tend(self, idle_limit: float) -> None:
        with status_line(self.describe) as redraw:
            while not self._control.take_stop():
                if self._jobless and self._jobless[1] - self._jobless[0] >= idle_limit:
                    log.info("the work is done: no job is queued or running")
                    return
                self._heed_limits()
                self._control.answer(self._status)
                self._outbox.sweep()
                redraw()
                for slot in self._slots:
                    slot.release_if_idle(0 if self._rest.reason else _UNLOAD_SECONDS)
                await asyncio.sleep(_TICK_SECONDS)

    def _heed_limits(self) -> None:
        now = datetime.datetime.now().time()
        rest = rest_for(self._settings, self._control.paused, self._readings, now, self._rest)
        if rest != self._rest:
            self._rest, self._idle_reason = rest, ""
            log.info("%s", f"idle: {rest}" if rest.reason else "ready for work again")
            self._connection.beat()
        if rest.reason:
            self._assignments.wind_down()

    async def _watch_sensors(self) -> None:
        while True:
            self._readings = await asyncio.get_running_loop().run_in_executor(None, read_sensors)
            await asyncio.sleep(_SENSOR_SECONDS)

    async def _tell_losses(self) -> None:
        while True:
            await asyncio.sleep(_LOSS_SECONDS)
            if any(work.stage == "training" or work.starting for work in self._assignments.held.values()):
                self._connection.beat()

    async def _forget_deleted_jobs(self) -> None:
        while True:
            job = await self._deleted_jobs.get()
            with contextlib.suppress(OSError):  # the next connection brings it up again
                for folder in self._cache.folders_of(job):
                    for slot in self._slots:
                        await slot.unload(folder)
                self._cache.forget(job)

    async def _describe_data(self) -> None:
        while True:
            describe = functools.partial(self._data.describe, await self._questions.get())
            self._connection.answer(await in_daemon_thread(describe))

    def _status(self) -> dict[str, Any]:
        starting, offline = not self._hardware.accelerators, self._connection.trouble
        busy = "working" if self._assignments.held else "resting" if self._rest.reason else "idle"
        return {
            "name": self._settings.name,
            "coordinator": self._settings.coordinator,
            "state": "starting" if starting else "offline" if offline else busy,
            "reason": self.describe(),
            "accelerators": [accelerator.name for accelerator in self._hardware.accelerators],
            "temperature": self._readings.temperature,
            "updates_accepted": self._assignments.accepted,
        }
