"""A coordinator's periodic chores, which keep it from piling things up over months."""

import asyncio
import contextlib
import functools
import logging
import math
import time
from collections.abc import Callable

from coordinator.parts import Parts
from coordinator.registry.postgres import DEPOSED
from coordinator.registry.pulse import BEAT_SECONDS
from potluck.allocator import give_back_freed_memory
from potluck.errors import PotluckError, StorageError, first_line

log = logging.getLogger(__name__)

_TIDY_SECONDS = 15.0
_SWEEP_SECONDS = _NEWS_SECONDS = 1.0


async def keep_house(parts: Parts) -> None:
    await asyncio.gather(_sweep(parts), _tidy(parts), _beat(parts))


async def _sweep(parts: Parts) -> None:
    def in_use() -> set[str]:
        blobs = parts.registry.jobs.blobs_in_use()
        parts.registry.custody.confirm_lead()  # a successor's newest blobs are not in the registry yet
        return blobs

    while True:
        await _attempt(lambda: parts.store.sweep(in_use))
        await asyncio.sleep(_SWEEP_SECONDS)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_TIDY_SECONDS):
                await parts.driver.blobs_released.wait()
        parts.driver.blobs_released.clear()


async def _tidy(parts: Parts) -> None:
    def note_who_is_online() -> None:
        links = list(parts.links.by_device.values())
        parts.registry.devices.touch({link.device.id: link.temperature for link in links})

    while True:
        with contextlib.suppress(OSError):
            parts.updates.forget_abandoned()
        await _attempt(parts.uploads.forget_old)
        if not any(job.assignments for job in parts.driver.scheduler.jobs.values()):
            await _attempt(give_back_freed_memory)
        await asyncio.sleep(_TIDY_SECONDS)
        await _attempt(note_who_is_online)
        await _forget_the_replaced(parts)


async def _forget_the_replaced(parts: Parts) -> None:
    scheduler = parts.driver.scheduler
    busy = {a.worker.device for job in scheduler.jobs.values() for a in job.assignments.values()}
    busy.update(scheduler.fleet.devices, scheduler.fleet.expected)
    with contextlib.suppress(StorageError):
        for device in await asyncio.to_thread(parts.registry.ephemeral.forget, busy):
            scheduler.fleet.standings.pop(device, None)


async def _beat(parts: Parts) -> None:
    """Notes in the registry what only the scheduler knows, soon after it changes."""
    scheduler, noted, noted_at = parts.driver.scheduler, None, -math.inf
    while True:
        if parts.registry.database.backend.deposed:
            raise PotluckError(f"{DEPOSED}. Run only one.")
        now = time.monotonic()
        jobs = {
            job.id: {"reason": job.reason, "code": job.code, "left_out": scheduler.left_out(job.id, now)}
            for job in scheduler.jobs.values()
            if job.state.active
        }
        resting = {device.id: device.resting for device in scheduler.fleet.devices.values() if device.resting}
        if not parts.driver.storage.trouble and ((jobs, resting) != noted or now - noted_at > BEAT_SECONDS):
            noted, noted_at = (jobs, resting), now
            await _attempt(functools.partial(parts.registry.pulse.beat, jobs, resting))
        await asyncio.sleep(_NEWS_SECONDS)


async def _attempt(chore: Callable[[], None]) -> None:
    """Each of these comes round again, so none is worth stopping the server for."""
    try:
        await asyncio.to_thread(chore)
    except (OSError, StorageError) as error:
        log.warning("cannot tidy up: %s", first_line(error))
