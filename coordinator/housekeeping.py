"""A coordinator's periodic work, which keeps it from piling things up over months."""

import asyncio
import contextlib
import functools
import logging
import math
import time
from collections.abc import Callable

from google.protobuf.message import DecodeError

from coordinator.components import Components
from coordinator.registry.heartbeat import BEAT_SECONDS
from coordinator.registry.postgres import DEPOSED
from coordinator.rounds import events
from coordinator.storage.usage import free_unused
from potluck.errors import PotluckError, StorageError, first_line

log = logging.getLogger(__name__)

_TIDY_SECONDS, _IDLE_SECONDS = 15.0, 300.0
_SWEEP_SECONDS = _NEWS_SECONDS = 1.0


async def keep_house(components: Components) -> None:
    await asyncio.gather(_sweep(components), _put_away_idle(components), _tidy(components), _beat(components))


async def save_all(components: Components, earlier_too: bool = False) -> None:
    """A job whose state cannot be written keeps its log."""
    with contextlib.suppress(StorageError):
        for job in await asyncio.to_thread(components.registry.rounds.jobs_with_logs):
            with contextlib.suppress(PotluckError, OSError, ValueError, DecodeError):
                await components.models.states.save(job, earlier_too)


async def _put_away_idle(components: Components) -> None:
    """Also those that a crash has left with a log."""
    states, broken = components.models.states, set[str]()
    while True:
        with contextlib.suppress(StorageError, OSError):
            logged = await asyncio.to_thread(components.registry.rounds.jobs_with_logs)
            broken -= {job.id for job in components.driver.view.jobs.values() if job.state.active}
            for job in {*logged, *states.aggregators.jobs} - broken:
                live = components.driver.view.jobs.get(job)
                idle = time.monotonic() - states.aggregators.idle_since(job) > _IDLE_SECONDS
                if not (live and live.state.active) or (idle and not live.assignments):
                    try:
                        await states.put_away(job)
                    except (PotluckError, ValueError, DecodeError) as error:
                        if getattr(error, "passing", False):
                            continue
                        broken.add(job)
                        log.warning(
                            "job %s keeps its log, since its model cannot be written: %s", job[:8], error
                        )
        await asyncio.sleep(_TIDY_SECONDS)


async def _sweep(components: Components) -> None:
    while True:
        await _attempt(lambda: free_unused(components.registry, components.store))
        await asyncio.sleep(_SWEEP_SECONDS)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_TIDY_SECONDS):
                await components.driver.blobs_released()


async def _tidy(components: Components) -> None:
    def note_who_is_online() -> None:
        links = list(components.links.by_device.values())
        components.registry.devices.touch({link.device.id: link.temperature for link in links})

    while True:
        with contextlib.suppress(OSError):
            components.updates.forget_abandoned()
        await _attempt(components.uploads.forget_old)
        await asyncio.sleep(_TIDY_SECONDS)
        await _attempt(note_who_is_online)
        await _forget_the_replaced(components)


async def _forget_the_replaced(components: Components) -> None:
    with contextlib.suppress(StorageError):
        busy = components.driver.view.devices_in_use()
        if forgotten := await asyncio.to_thread(components.registry.ephemeral.forget, busy):
            components.driver.post(events.DevicesForgotten(tuple(forgotten)))


async def _beat(components: Components) -> None:
    """Notes in the registry what only the scheduler knows, soon after it changes."""
    view, noted, noted_at = components.driver.view, None, -math.inf
    while True:
        if components.registry.database.backend.deposed:
            raise PotluckError(f"{DEPOSED}. Run only one.")
        now = time.monotonic()
        jobs = {
            job.id: {
                "reason": job.reason,
                "code": job.code,
                "committed": job.committed,
                "left_out": view.left_out(job.id, now),
            }
            for job in view.jobs.values()
            if job.state.active
        }
        resting = {device.id: device.resting for device in view.online.values() if device.resting}
        if not components.storage.trouble and ((jobs, resting) != noted or now - noted_at > BEAT_SECONDS):
            noted, noted_at = (jobs, resting), now
            await _attempt(functools.partial(components.registry.heartbeat.beat, jobs, resting))
        await asyncio.sleep(_NEWS_SECONDS)


async def _attempt(work: Callable[[], None]) -> None:
    """Each of these comes round again, so none is worth stopping the server for."""
    try:
        await asyncio.to_thread(work)
    except (OSError, StorageError) as error:
        log.warning("cannot tidy up: %s", first_line(error))
