"""Jobs' models from round to round. They live in aggregators, and the log is what makes them durable."""

import asyncio
import contextlib
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from coordinator.aggregation import messages, strategies
from coordinator.aggregation.messages import Request
from coordinator.aggregation.update import Update
from coordinator.jobs.aggregators import Aggregator, AggregatorError, Aggregators, Held
from coordinator.jobs.replaying import bring_to
from coordinator.jobs.run import Run, guide_of
from coordinator.registry import Registry
from coordinator.registry.retention import KEPT_MASTERS
from coordinator.registry.tables import AssignmentRow, CheckpointRow, LoggedUpdateRow
from coordinator.states import JobCode
from coordinator.storage.blobs import Hold, LostBlobError, Store
from potluck.errors import MalformedError, NotFoundError
from potluck.job.spec import JobSpec
from potluck.secure.vectors import Vector, dump_vector
from potluck.transport.worker import WorkerError
from protos.v1.device_pb2 import Report

T = TypeVar("T")

_TRIES = 3
# A whole state is due once the log has so many rounds, or is as large, or its steps took this long.
# A replay takes under half as long as the steps did, since it encodes nothing.
_MOST_LOGGED_ROUNDS, _REPLAY_SECONDS, _WRITTEN_A_SECOND = 50, 6.0, 100e6


@dataclass(frozen=True)
class Step:
    rejected: dict[int, str]
    checkpoint: CheckpointRow | None = None
    log: list[LoggedUpdateRow] = field(default_factory=list)
    train_loss: float = 0.0
    burden: float = 0.0  # its share of what makes a whole state due
    # What only a secure sum tells: the samples trained on, and the columns of the round before's scores.
    trained: int | None = None
    scores: dict[str, Any] | None = None


class ModelStates:
    def __init__(self, registry: Registry, store: Store, scratch: Path) -> None:
        self._registry, self._store, self._scratch = registry, store, scratch
        self.aggregators = Aggregators()
        self.runs: dict[str, Run] = {}  # of the jobs that have not ended
        self._burdens: dict[str, float] = {}
        self._configs: dict[str, tuple[JobSpec, dict[str, float]]] = {}

    async def check(self, spec: JobSpec) -> None:
        """Builds its strategy, which `check_strategy` has allowed."""
        if spec.strategy.args or strategies.is_own(spec):
            try:
                async with self.aggregators.turn(key := f"checking {id(spec)}") as aggregator:
                    await aggregator.ask(Request(check=spec))
            finally:
                await self.aggregators.release(key)

    async def measure(self, run: Run, update: Path, base_version: int) -> tuple[float, float]:
        request = Request(measure=messages.Measure(update=update, base_version=base_version))
        return (await self._with(run, lambda aggregator: aggregator.ask(request))).norms

    async def device_config(self, run: Run, number: int, devices: int) -> dict[str, float]:
        """What the strategy tells the devices for a round. That of Flower's own follows from the settings."""

        async def ask(aggregator: Aggregator) -> dict[str, float]:
            if own:
                await self._bring(aggregator, run, await self._latest(run.id), True)
            await aggregator.follow(then)
            request = Request(configure=messages.Configure(round=number, devices=devices))
            return (await aggregator.ask(request)).config

        if run.spec.strategy.name == "FedAvg":
            return {}
        then, known = run.at(number), self._configs.get(run.id)
        if (own := strategies.is_own(run.spec)) or not known or known[0] != then.spec:
            known = self._configs[run.id] = then.spec, await self._with(run, ask)
        return known[1]

    async def warm_up(self, run: Run) -> None:
        """While the devices train. A log that a restart has left is written whole, so that none grows."""

        async def load(aggregator: Aggregator) -> None:
            await self._bring(aggregator, run, latest := await self._latest(run.id), True)
            self._burdens.setdefault(run.id, float(latest.logged))

        if run.id not in self._burdens:
            await self._with(run, load)

    async def step(self, run: Run, last: CheckpointRow, rows: Sequence[AssignmentRow], hold: Hold) -> Step:
        """It changes nothing that a reader can see. `hold` keeps its blobs until they are committed."""
        updates = await asyncio.to_thread(lambda: [_update(row, hold) for row in rows])

        async def take(aggregator: Aggregator) -> Step:
            await self._bring(aggregator, run, last, True)
            await aggregator.follow(run.at(last.version + 1))
            with self._folder() as folder:
                asked = messages.Step(
                    updates=updates,
                    min_updates=1 if run.rules.secure else run.rules.min_updates,
                    update_norm=last.update_norm,
                    peak_norm=last.peak_norm,
                    folder=folder,
                )
                started, aggregator.held = time.monotonic(), None
                reply = await aggregator.ask(Request(step=asked))
                if not (stepped := reply.stepped):
                    return Step(reply.rejected)
                seconds, version = time.monotonic() - started, last.version + 1
                aggregator.held = Held(version, stepped.published_hash, True)
                checkpoint = CheckpointRow(
                    job_id=run.id,
                    version=version,
                    published_hash=stepped.published_hash,
                    delta_size=(folder / "delta").stat().st_size,
                    update_norm=stepped.update_norm,
                    peak_norm=max(stepped.update_norm, last.peak_norm or 0.0),
                    logged=strategies.repeats(run.spec),
                    **await _adopt(reply.written, folder, hold),
                    **({} if strategies.repeats(run.spec) else await self._write(aggregator, True, hold)),
                )
            if not checkpoint.logged:
                return Step(reply.rejected, checkpoint, [], stepped.train_loss)
            counted = [row for row in rows if row.id not in reply.rejected]
            size = run.prepared.layout.snapshot_bytes
            burden = max(
                1 / _MOST_LOGGED_ROUNDS,
                (checkpoint.delta_size + sum(row.bytes_up for row in counted)) / size,
                seconds / (_REPLAY_SECONDS + size / _WRITTEN_A_SECOND),
            )
            log = _log(checkpoint, counted, stepped.coefficients)
            return Step(reply.rejected, checkpoint, log, stepped.train_loss, burden)

        return await self._with(run, take)

    async def step_by_sum(
        self,
        run: Run,
        last: CheckpointRow,
        total: Vector,
        devices: int,
        report: Report,
        weight: float,
        hold: Hold,
    ) -> Step:
        """As `step`, with the mean as the round's one update. `MalformedError` says that it is absurd."""

        async def unmask(aggregator: Aggregator) -> messages.Reply:
            await self._bring(aggregator, run, last, True)
            await aggregator.follow(run.at(last.version + 1))
            path = await asyncio.to_thread(self._store.path, guide.digest) if guide else None
            asked = messages.Unmask(total=folder / "total", weight=weight, guide=path, folder=folder)
            return await aggregator.ask(Request(unmask=asked))

        guide = await asyncio.to_thread(guide_of, last, self._store)
        with self._folder() as folder:
            await asyncio.to_thread(lambda: (folder / "total").write_bytes(dump_vector(total, devices)))
            if (reply := await self._with(run, unmask)).absurd:
                raise MalformedError(reply.absurd)
            size, written = (folder / "update").stat().st_size, await _adopt(reply.written, folder, hold)
        mean = AssignmentRow(id=0, device_id="", round=last.version + 1, completed=1.0, bytes_up=size)
        mean.update_blob, (mean.norm, mean.buffer_norm) = written["update"], reply.norms
        mean.samples, mean.steps, mean.train_loss = (
            max(1, report.samples),
            max(1, report.steps),
            report.train_loss,
        )
        if not (step := await self.step(run, last, [mean], hold)).checkpoint:
            raise MalformedError(step.rejected.get(mean.id, "the strategy gave no result"))
        step.checkpoint.guide = written.get("guide")
        return step

    def note_commit(self, job: str, step: Step) -> bool:
        """Whether a whole state is due."""
        self._burdens[job] = self._burdens.get(job, 0.0) + step.burden
        return self._burdens[job] >= 1

    @contextlib.asynccontextmanager
    async def master(self, job: str, version: int) -> AsyncIterator[Path]:
        """The file of a version that can be exported."""

        def find() -> CheckpointRow:
            with self._store.unswept():
                # After damage, the only models left may be older ones that the log was to start from.
                rescue = self._registry.jobs.find(job).code == JobCode.DAMAGED
                rows = self._registry.rounds.checkpoints(job).items()
                kept = {
                    v: row for v, row in rows if row.exportable or (rescue and (row.master or row.logged))
                }
                if version not in kept:
                    raise NotFoundError(
                        f"there is no model for round {version}. The last {KEPT_MASTERS} and the best are "
                        f"kept: rounds {', '.join(map(str, sorted(kept)))}."
                    )
                if digest := kept[version].master:
                    hold.keep(digest)
                return kept[version]

        async def write(aggregator: Aggregator) -> None:
            await self._bring(aggregator, run, row, False)
            await aggregator.ask(Request(write=messages.Write(folder=folder, whole=False)))

        with self._store.holding() as hold, self._folder() as folder:
            if (row := await asyncio.to_thread(find)).master:
                yield await asyncio.to_thread(self._store.path, str(row.master))
            else:
                await self._with(run := await self._run(job), write)
                yield folder / "master"

    async def save(self, job: str, earlier_too: bool = False) -> None:
        """Writes the latest whole state. With the earlier masters that are kept, no log remains."""

        async def write(aggregator: Aggregator) -> None:
            if not (rows := await asyncio.to_thread(self._registry.rounds.checkpoints, job)):
                return  # it has been deleted
            earlier = [
                v for v in sorted(rows)[:-1] if earlier_too and rows[v].exportable and not rows[v].master
            ]
            self._burdens[job], lost = 0.0, None
            for version in [max(rows)] * rows[max(rows)].logged + earlier:
                try:
                    await self._save(aggregator, run, rows[version], version == max(rows))
                except LostBlobError as error:  # the others may not need it
                    lost = error
            if lost:
                raise lost

        if job in await asyncio.to_thread(self._registry.rounds.jobs_with_logs):
            await self._with(run := await self._run(job), write)

    async def rescue(self, job: str) -> None:
        """Writes what is in memory as the latest whole state, even if there is one. It then needs no log."""

        async def write(aggregator: Aggregator) -> None:
            latest = await self._latest(job)
            if latest.logged or aggregator.held == Held(latest.version, latest.published_hash, True):
                await self._save(aggregator, run, latest, True)

        if job in self.runs and job in self.aggregators.jobs:
            await self._with(run := self.runs[job], write)

    async def put_away(self, job: str) -> None:
        """For a job that is not at work."""
        try:
            await self.save(job, earlier_too=True)
        finally:
            await self.forget(job)

    async def forget(self, job: str) -> None:
        self._configs.pop(job, None)
        self._burdens.pop(job, None)
        await self.aggregators.release(job)

    async def _with(self, run: Run, work: Callable[[Aggregator], Awaitable[T]]) -> T:
        """An aggregator that dies costs a replay. One that keeps dying stops the job."""
        for _ in range(_TRIES):
            try:
                async with self.aggregators.turn(run.id) as aggregator:
                    if aggregator.opened != run.id:
                        model, aggregator.held = run.prepared, None
                        job = messages.Open(
                            spec=run.spec, recipe=model.recipe, layout=model.layout, scratch=self._scratch
                        )
                        await aggregator.ask(Request(open=job))
                        aggregator.opened = run.id
                        aggregator.settings = messages.Settings(spec=job.spec, recipe=job.recipe)
                    return await work(aggregator)
            except WorkerError as error:
                if not error.passing:
                    raise
                cause = error
        raise AggregatorError(f"the process that holds its model ended {_TRIES} times in a row ({cause}).")

    async def _bring(
        self, aggregator: Aggregator, run: Run, row: CheckpointRow, with_published: bool
    ) -> None:
        with self._store.holding() as hold:
            wanted = Held(row.version, row.published_hash, with_published)
            await bring_to(aggregator, self.runs.get(run.id, run), wanted, self._registry, hold)

    async def _save(self, aggregator: Aggregator, run: Run, row: CheckpointRow, whole: bool) -> None:
        # A commit may have ended the need for it meanwhile.
        with self._store.holding() as hold, contextlib.suppress(NotFoundError):
            await self._bring(aggregator, run, row, whole)
            blobs = await self._write(aggregator, whole, hold)
            await asyncio.to_thread(self._registry.rounds.add_blobs, run.id, row.version, blobs)

    async def _write(self, aggregator: Aggregator, whole: bool, hold: Hold) -> dict[str, str]:
        with self._folder() as folder:
            reply = await aggregator.ask(Request(write=messages.Write(folder=folder, whole=whole)))
            return await _adopt(reply.written, folder, hold)

    async def _latest(self, job: str) -> CheckpointRow:
        if not (rows := await asyncio.to_thread(self._registry.rounds.checkpoints, job)):
            raise NotFoundError("the job has no model yet.")
        return rows[max(rows)]

    async def _run(self, job: str) -> Run:
        return self.runs.get(job) or await asyncio.to_thread(
            lambda: Run.load(self._registry.jobs.find(job), self._registry, self._store)
        )

    @contextlib.contextmanager
    def _folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder:
            yield Path(folder)


async def _adopt(written: dict[str, str], folder: Path, hold: Hold) -> dict[str, str]:
    for name, digest in written.items():
        await asyncio.to_thread(hold.adopt, folder / name, digest)
    return written


def _update(row: AssignmentRow, hold: Hold) -> Update:
    hold.keep(str(row.update_blob))
    path = hold.store.path(str(row.update_blob))
    work = row.samples or 1, row.steps or 1, row.completed, row.train_loss  # it may not tell its counts
    return Update(row.id, path, row.round - 1, *work, row.norm, row.buffer_norm, row.device_id)


def _log(
    checkpoint: CheckpointRow, rows: Sequence[AssignmentRow], coefficients: Sequence[float]
) -> list[LoggedUpdateRow]:
    return [
        LoggedUpdateRow(
            job_id=checkpoint.job_id,
            version=checkpoint.version,
            place=place,
            blob=row.update_blob,
            base_version=row.round - 1,
            samples=row.samples,
            loss=row.train_loss,
            coefficient=coefficient,
        )
        for place, (row, coefficient) in enumerate(zip(rows, coefficients, strict=True))
    ]
