"""Brings an aggregator to a version of a job's model, from a whole state and the log after it."""

import asyncio
from pathlib import Path

from coordinator.aggregation.messages import Load, Replay, Request
from coordinator.aggregation.update import Update
from coordinator.jobs.aggregators import Aggregator, Held
from coordinator.jobs.run import Run
from coordinator.registry import Registry
from coordinator.registry.retention import whole_before
from coordinator.storage.blobs import Hold
from potluck.errors import NotFoundError


async def bring_to(aggregator: Aggregator, run: Run, wanted: Held, registry: Registry, hold: Hold) -> None:
    held = aggregator.held
    if held in (wanted, wanted._replace(with_published=True)):
        return
    requests = await asyncio.to_thread(_requests, run.id, held, wanted, registry, hold)
    aggregator.held = None
    for version, request in requests.items():
        if request.replay:
            await aggregator.follow(run.at(version))
        await aggregator.ask(request)
    aggregator.held = wanted


def _requests(
    job: str, held: Held | None, wanted: Held, registry: Registry, hold: Hold
) -> dict[int, Request]:
    """By the version that each leads to. Every blob is checked against its name on the way."""
    with hold.store.unswept():
        rows, log = registry.rounds.history(job)
        if not ((row := rows.get(wanted.version)) and (row.logged or row.master)):
            raise NotFoundError(f"the model of round {wanted.version} is no longer kept.")
        start = whole_before(rows, wanted.version)
        for version in range(start, wanted.version + 1):
            row = rows[version]
            for digest in (
                row.master,
                row.published,
                row.strategy_state,
                row.delta,
                *(u.blob for u in log[version]),
            ):
                if digest:
                    hold.keep(digest)

    def path(digest: str | None, needed: bool = True) -> Path | None:
        return hold.store.path(digest) if digest and needed else None

    requests, whole = {}, rows[start]
    if (
        held
        and start <= held.version < wanted.version
        and held.published_hash == rows[held.version].published_hash
        and held.with_published >= wanted.with_published
    ):
        start = held.version
    else:
        load = Load(
            version=start,
            master=hold.store.path(str(whole.master)),
            strategy_state=path(whole.strategy_state),
            published=path(whole.published, wanted.with_published),
        )
        requests[start] = Request(load=load)
    for version in range(start + 1, wanted.version + 1):
        replay = Replay(
            updates=[
                Update(0, hold.store.path(u.blob), u.base_version, u.samples, loss=u.loss)
                for u in log[version]
            ],
            coefficients=[update.coefficient for update in log[version]],
            delta=path(rows[version].delta, wanted.with_published),
        )
        requests[version] = Request(replay=replay)
    return requests
