"""Keeps a coordinator that runs for months from piling things up."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from coordinator.parts import Parts
from potluck.errors import StorageError, first_line

log = logging.getLogger(__name__)

_TIDY_SECONDS = 15.0
_SWEEP_SECONDS = 1.0


async def keep_house(parts: Parts) -> None:
    await asyncio.gather(_sweep(parts), _tidy(parts))


async def _sweep(parts: Parts) -> None:
    while True:
        await _attempt(lambda: parts.store.sweep(parts.registry.jobs.blobs_in_use))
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
        await asyncio.sleep(_TIDY_SECONDS)
        await _attempt(note_who_is_online)


async def _attempt(chore: Callable[[], None]) -> None:
    """Each of these comes round again, so none is worth stopping the server for."""
    try:
        await asyncio.to_thread(chore)
    except (OSError, StorageError) as error:
        log.warning("cannot tidy up: %s", first_line(error))
