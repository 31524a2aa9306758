"""Keeps the agent within the volunteer's limits: it watches the machine, and stops work when it must."""

from __future__ import annotations

import asyncio
import datetime
import functools
import logging
import math
import time
from typing import Callable, Sequence

from edge_agent.control import Control
from edge_agent.machine.limits import CHANGING, Readings, Rest, read_sensors, rest_for
from edge_agent.machine.other_work import SAMPLE_SECONDS, OtherWork
from edge_agent.settings import Settings
from edge_agent.threads import in_daemon_thread
from edge_agent.traffic.meter import Meter
from edge_agent.work.assignments import Assignments
from edge_agent.work.slot import Slot

log = logging.getLogger(__name__)

_SENSOR_SECONDS, _UNLOAD_SECONDS = 5.0, 300.0
# How long training has to hand in what it has done. With the 1.5 s that it takes to notice other work,
# and the 2 s that a worker has to end, the machine is free within 5 s.
_BEFORE_YIELDING, _BEFORE_CHANGING = 0.75, 10.0


class Guest:
    def __init__(
        self,
        settings: Settings,
        control: Control,
        meter: Meter,
        assignments: Assignments,
        slots: Sequence[Slot],
    ) -> None:
        self._settings, self._control, self._meter = settings, control, meter
        self._assignments, self._slots = assignments, slots
        self.readings, self.rest = Readings(traffic_spent=meter.spent), Rest()
        self._yield_at = self._change_at = math.inf
        self._consent_withdrawn = False

    @property
    def keeps_away(self) -> bool:
        """Then not even an export is kept up to date."""
        return self.readings.in_use or self.readings.traffic_spent

    @property
    def ready_for_change(self) -> bool:
        return self.rest == CHANGING and (not self._assignments.held or time.monotonic() > self._change_at)

    def prepare_for(self, settings: Settings) -> None:
        self._change_at = time.monotonic() + _BEFORE_CHANGING
        self._consent_withdrawn = not settings.allows_all_of(self._settings)

    def heed(self, started: bool, on_new_rest: Callable[[], None]) -> None:
        self.readings = self.readings._replace(traffic_spent=self._meter.spent)
        before, now = self.rest, datetime.datetime.now().time()
        self.rest = rest_for(self._settings, self._control.paused, self.readings, now, before)
        if self._change_at < math.inf:
            self.rest = CHANGING
        if self.rest != before:
            log.info("%s", f"idle: {self.rest}" if self.rest.reason else "ready for work again")
            on_new_rest()  # ahead of the work that goes back, or that would be given out again
        if self._consent_withdrawn:
            self._assignments.drop(finished_too=True)
        elif self.rest.reason:
            self._assignments.wind_down()
        if yielding := started and time.monotonic() >= self._yield_at:
            self._assignments.drop(finished_too=False)
        for slot in self._slots:
            slot.vacate() if yielding else slot.release_if_idle(0 if self.rest.reason else _UNLOAD_SECONDS)

    async def watch_sensors(self) -> None:
        while True:
            sensed = await in_daemon_thread(read_sensors)
            self.readings = self.readings._replace(
                temperature=sensed.temperature, on_battery=sensed.on_battery
            )
            await asyncio.sleep(_SENSOR_SECONDS)

    async def watch_other_work(self) -> None:
        others = None
        while True:
            others = (others or OtherWork()) if self._settings.when_idle else None
            await asyncio.sleep(SAMPLE_SECONDS)
            yielded = not any(slot.worker.running for slot in self._slots)
            in_use = others is not None and await in_daemon_thread(functools.partial(others.look, yielded))
            self.readings = self.readings._replace(in_use=in_use)
            self._yield_at = min(self._yield_at, time.monotonic() + _BEFORE_YIELDING) if in_use else math.inf
