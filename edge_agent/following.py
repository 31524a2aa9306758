"""Fetches the model of a job that this device has helped to train, once or as it gets better."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import tempfile
import threading
from pathlib import Path
from typing import Iterator

from edge_agent.home import AgentHome
from edge_agent.link.backoff import delays
from edge_agent.link.visits import visiting
from edge_agent.traffic.meter import Meter
from edge_agent.traffic.relay import relaying
from potluck.client.saving import saving
from potluck.errors import PotluckError, in_plain_words
from potluck.text import printable
from potluck.transport.pinning import UnreachableError
from protos.v1.device_pb2 import ModelFound, ModelRequest

log = logging.getLogger(__name__)

_POLL_SECONDS = 5.0
_REFUSED_SECONDS = 60.0  # each try costs traffic, and may have the coordinator write an export


def save_followed(home: AgentHome, job: str, output: Path, best: bool) -> tuple[str, int]:
    """Gives the job's name, and the round."""
    found = asyncio.run(_describe(home, ModelRequest(job=job, best=best)))
    name = printable(found.job_name)
    if best and not found.is_best:
        raise PotluckError(f'no round of "{name}" has been evaluated, so none is best. Take the latest.')
    with saving(output, found.model, found.tune, found.own_code) as (fresh, form):
        request = ModelRequest(job=found.job, best=best, format=form)
        return name, asyncio.run(_fetch(home, request, fresh)).round


@contextlib.contextmanager
def followed(home: AgentHome, job: str) -> Iterator[Path]:
    """A file that holds the job's best model, or its latest while none is scored, until the block ends.

    Meanwhile the volunteer's limits also hold for the Hub, from which an adapter's base model comes.
    """
    meter = Meter(home, home.joined())
    with tempfile.TemporaryDirectory(prefix="potluck-") as folder:
        path, ended = Path(folder) / "model.safetensors", threading.Event()
        found = asyncio.run(_fetch(home, ModelRequest(job=job, best=True, format="safetensors"), path))
        log.info("following %s, from round %d", printable(found.job_name), found.round)
        following = _follow(home, meter, found, path, ended)
        threading.Thread(target=asyncio.run, args=(following,), daemon=True).start()
        try:
            with relaying(meter) if meter.settings.limits_traffic else contextlib.nullcontext():
                yield path
        finally:
            ended.set()
            meter.save()


async def _follow(
    home: AgentHome, meter: Meter, have: ModelFound, path: Path, ended: threading.Event
) -> None:
    """By its id, since another job of the same name may have other classes."""
    trouble, fresh, waits = "", path.with_suffix(".part"), delays()
    while not ended.is_set():
        try:
            _check_allowance(home, meter)
            async with visiting(home) as visit:
                while not ended.is_set():
                    if (await visit.find(ModelRequest(job=have.job, best=True))).round != have.round:
                        request = ModelRequest(job=have.job, best=True, format="safetensors")
                        fresh.unlink(missing_ok=True)
                        found = await _fetch(home, request, fresh)
                        fresh.replace(path)
                        have = found
                        log.info("fetched round %d of %s", have.round, printable(have.job_name))
                    trouble, waits = "", delays()
                    await asyncio.sleep(_POLL_SECONDS)
                    _check_allowance(home, meter)
        except (PotluckError, OSError) as error:
            if not ended.is_set() and trouble != (trouble := in_plain_words(error)):
                log.warning("round %d stays in use: %s", have.round, trouble)
            passing = isinstance(error, (UnreachableError, OSError))
            await asyncio.sleep((_POLL_SECONDS if passing else _REFUSED_SECONDS) + next(waits))


def _check_allowance(home: AgentHome, meter: Meter) -> None:
    """Asking for news alone comes to 200 MB a month."""
    meter.settings = home.joined()
    meter.save()  # and so it learns what the other processes have counted
    if meter.spent:
        raise PotluckError(
            "this month's traffic is used up. `edge-agent set --monthly-traffic SIZE` allows more."
        )


async def _describe(home: AgentHome, request: ModelRequest) -> ModelFound:
    async with visiting(home) as visit:
        return await visit.find(request)


async def _fetch(home: AgentHome, request: ModelRequest, target: Path) -> ModelFound:
    """After a cut it goes on from where it was, for as long as each try gets further."""
    found = ModelFound()
    while True:
        target.touch()
        had = target.stat().st_size
        try:
            async with visiting(home) as visit:
                before, found = found, await visit.find(request)
                if found.blob != before.blob:
                    target.write_bytes(b"")
                    had = 0
                await visit.download(found, target)
                return found
        except UnreachableError:
            if not target.exists() or target.stat().st_size <= had:
                raise
