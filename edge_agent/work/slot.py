"""One accelerator, its worker process, and the steps of an assignment on it."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections import Counter
from pathlib import Path
from typing import Awaitable, Iterable, Iterator

from edge_agent.data.cache import Cache
from edge_agent.data.offers import LocalData
from edge_agent.disclosure import admit
from edge_agent.link.connection import GoneError
from edge_agent.link.transfers import Transfers
from edge_agent.threads import in_daemon_thread
from edge_agent.work.charges import Charges
from edge_agent.work.progress import Work
from edge_agent.work.scripts import Scripts
from edge_agent.work.setbacks import Setbacks
from potluck.errors import Code, PassingError, PotluckError
from potluck.export_files import replacing_export
from potluck.files import write_file
from potluck.job.recipe import AnyRecipe, CodeRecipe, is_secure, noise_level, parse_recipe
from potluck.own_code.consent import sandbox_for
from potluck.secure.vectors import form_of, form_to_wire, load_vector
from potluck.transport.worker import WorkerError, WorkerProcess
from potluck.units import format_size
from protos.v1.device_pb2 import Assignment, CatchUpReply, Manifest, Report
from protos.v1.worker_pb2 import (
    Export,
    Load,
    Model,
    Probe,
    Probed,
    Progress,
    Replica,
    Sync,
    Train,
    Trust,
    Unload,
    WorkerReply,
    WorkerRequest,
)

log = logging.getLogger(__name__)

_DOWNLOADS_AT_ONCE, _MOST_MISSES = 4, 3
_MOST_KILLS = 3  # in a row, outside training, where smaller batches would not help


class Slot:
    def __init__(
        self, probe: Probe, cache: Cache, data: LocalData, scripts: Scripts, trust: Trust, charges: Charges
    ) -> None:
        self._probe, self._cache, self._data = WorkerRequest(probe=probe), cache, data
        self._scripts, self._trust, self._charges = scripts, trust, charges
        self.worker = WorkerProcess("edge_agent.worker", greeting=self._probe)
        self._unloading: set[asyncio.Future[None]] = set()
        self._vacating: asyncio.Future[None] | None = None
        self.turn = asyncio.Lock()
        self._loaded_at: float | None = None
        self._setbacks = Setbacks()
        self._killed: set[str] = set()  # jobs
        self._kills_while_loading: Counter[str] = Counter()

    async def start(self) -> Probed:
        return (await self.worker.call(self._probe)).probed

    def release_if_idle(self, seconds: float) -> None:
        """Gives the volunteer back the memory that the model and the data take."""
        if not self.turn.locked() and self._loaded_at and time.monotonic() - self._loaded_at > seconds:
            self._loaded_at = None
            self.release()

    def vacate(self) -> None:
        """Ends the worker, since only that gives back the memory that CUDA itself takes."""
        if self.worker.running and not self._vacating:
            self._vacating, self._loaded_at = asyncio.ensure_future(self.worker.stop()), None
            self._vacating.add_done_callback(lambda _: setattr(self, "_vacating", None))

    def release(self, folder: Path | None = None) -> None:
        """Of one job, or of all."""
        self._unloading.add(task := asyncio.ensure_future(self.unload(folder)))
        task.add_done_callback(self._unloading.discard)

    async def unload(self, folder: Path | None) -> None:
        """It waits for the work in hand."""
        async with self.turn:
            if self.worker.running:
                with contextlib.suppress(PotluckError):  # a worker that has died holds no memory either
                    await self.worker.call(WorkerRequest(unload=Unload(folder=str(folder or ""))))

    async def train(self, assignment: Assignment, work: Work, transfers: Transfers, output: Path) -> Report:
        async with self.turn:
            with self._occupied(assignment) as folder, self._setbacks.counting(assignment.job):
                kills = self._kills_while_loading.pop(assignment.job, 0)
                try:
                    return await self._train(assignment, work, transfers, folder, output)
                except WorkerError as error:
                    if error.code == Code.KILLED and not work.begun:
                        if kills + 1 >= _MOST_KILLS:
                            raise PotluckError(
                                "the model does not fit in memory", Code.OUT_OF_MEMORY
                            ) from None
                        self._kills_while_loading[assignment.job] = kills + 1
                    raise

    async def export(self, followed: Assignment, transfers: Transfers, output: Path) -> None:
        """The caller holds the turn."""
        with self._occupied(followed) as folder:
            _, load = await self._job(followed, transfers, folder)
            replica = (await self.worker.call(WorkerRequest(load=load))).replica
            await self._catch_up(followed, replica, Work("export"), transfers, folder)
            with replacing_export(output) as fresh:
                task = Export(
                    torchscript=output.suffix.lower() == ".pt",
                    output=str(fresh),
                    origin=followed.job[:16],
                    local_tensors=str(self._scripts.local_tensors(followed.job)),
                )
                await self.worker.call(WorkerRequest(export=task))

    @contextlib.contextmanager
    def _occupied(self, assignment: Assignment) -> Iterator[Path]:
        folder = self._cache.job_folder(assignment.job, assignment.slot)
        index = [blob for blob in (assignment.manifest, assignment.script) if blob.sha256]
        try:
            with self._cache.using([folder, *map(self._cache.path, [assignment.recipe, *index])], folder):
                yield folder
        finally:
            self._loaded_at = time.monotonic()

    async def _job(
        self, assignment: Assignment, transfers: Transfers, folder: Path
    ) -> tuple[AnyRecipe, Load]:
        recipe = (await self._cache.fetch(assignment.recipe, transfers)).read_text("utf-8")
        script = (
            await self._cache.fetch(assignment.script, transfers) if assignment.HasField("script") else ""
        )
        return parse_recipe(recipe), Load(
            model=Model(recipe=recipe, script=str(script), trust=self._trust), folder=str(folder)
        )

    async def _train(
        self, assignment: Assignment, work: Work, transfers: Transfers, folder: Path, output: Path
    ) -> Report:
        recipe, load = await self._job(assignment, transfers, folder)
        admit(recipe, assignment.round, self._trust)
        # Values that have no mask yet never lie in the outbox.
        work.recipe, unmasked = recipe, folder / "values" if is_secure(recipe) and assignment.round else None
        task = Train(assignment=assignment, output=str(unmasked or output))
        task.after_kill = assignment.job in self._killed
        with contextlib.ExitStack() as in_use:
            if isinstance(recipe, CodeRecipe):
                sandbox_for(recipe.code, self._trust)  # before anything of it is fetched
                in_use.enter_context(self._scripts.using(recipe, folder))
                work.begin("downloading the script and its data")
                bundle, places = await self._scripts.fetch(recipe, assignment, transfers)
                load.model.script = str(bundle)
                load.places.CopyFrom(places)
                work.begin("starting the script")
                work.starting = True
                replica = (await self.worker.call(WorkerRequest(load=load))).replica
                work.starting = False
            else:
                listed = await self._shards(assignment, transfers)
                shards = [shard.blob for shard in listed]
                in_use.enter_context(self._cache.using(paths := [*map(self._cache.path, shards)], folder))
                replica = (await self.worker.call(WorkerRequest(load=load))).replica
                task.local.extend(map(str, self._data.paths(recipe.local) if recipe.local else []))
                task.shards.extend(map(str, paths))
                task.shard_samples.extend(shard.samples for shard in listed)
                absent = sum(blob.size for blob, path in zip(shards, paths) if not path.exists())
                self._cache.make_room(absent)
                work.begin("downloading data", absent, "down")
                await _together(self._cache.fetch(blob, transfers, shard=True) for blob in shards)
            if assignment.HasField("message"):
                await self._fetch_message(task, replica.hash, work, transfers, folder, in_use)
            elif assignment.model_hash:  # or it is this device that gives the first model
                await self._catch_up(assignment, replica, work, transfers, folder)
            if unmasked and assignment.HasField("guide"):
                await transfers.download(assignment.guide, folder / "guide")
                task.guide = str(folder / "guide")
            if pays := noise_level(recipe) and not assignment.evaluate_only:
                quoted = noise_level(recipe) == "sample" and await self.worker.call(WorkerRequest(quote=task))
                await self._charges.check(task.assignment, recipe, quoted.price if quoted else "")
            work.begun, waited = True, time.monotonic() - work.started
            work.begin("evaluating" if assignment.evaluate_only else "training", 1.0)
            report = (reply := await self._run(task, work)).report
            if pays:  # until then, nothing sends the update: it has no header in the outbox
                await self._charges.pay(assignment, recipe, reply.price, report)
            report.download_seconds = waited
            if unmasked:
                work.values = await in_daemon_thread(lambda: load_vector(unmasked.read_bytes())[0])
                unmasked.unlink()
                write_file(output, form_to_wire(form_of(work.values)).SerializeToString(), durable=False)
            # The worker is about to write a residual, which is no larger than the replica.
            self._cache.make_room(_replica_size(folder) if recipe.keep_residual else 0)
            return report

    async def _fetch_message(
        self,
        task: Train,
        have: bytes,
        work: Work,
        transfers: Transfers,
        folder: Path,
        in_use: contextlib.ExitStack,
    ) -> None:
        """A Flower app's. The links of its model stay in the cache, for when the app starts again."""
        message = task.assignment.message
        links = [message.link] if message.link.sha256 not in (b"", have) else []
        if links and message.previous not in (b"", have):
            plan = await transfers.catch_up(None, have)
            links = [*[plan.snapshot] * plan.HasField("snapshot"), *plan.deltas]
        blobs = [message.content, *links]
        in_use.enter_context(self._cache.using(paths := [*map(self._cache.path, blobs)], folder))
        self._cache.make_room(absent := sum(b.size for b, path in zip(blobs, paths) if not path.exists()))
        work.begin("downloading the message", absent, "down")
        await _together(self._cache.fetch(blob, transfers) for blob in blobs)
        task.content, task.links[:] = str(paths[0]), [*map(str, paths[1:])]

    async def _run(self, task: Train, work: Work) -> WorkerReply:
        def on_progress(progress: Progress) -> None:
            work.done = progress.completed
            work.loss = None if work.recipe and work.recipe.privacy else progress.loss
            if work.hurried:
                self.worker.interrupt()

        self._killed.discard(task.assignment.job)
        try:
            reply = await self.worker.call(WorkerRequest(train=task), on_progress)
        except WorkerError as error:
            if error.code == Code.KILLED:
                self._killed.add(task.assignment.job)
            raise
        for notice in reply.notices:
            log.warning("%s: %s", work.title, notice)
        return reply

    async def _shards(self, assignment: Assignment, transfers: Transfers) -> list[Manifest.Shard]:
        if not assignment.HasField("manifest"):
            return []
        manifest = Manifest.FromString((await self._cache.fetch(assignment.manifest, transfers)).read_bytes())
        if manifest.format != 1:
            raise PotluckError("the data is in a newer format. Upgrade Potluck.", Code.NEEDS_UPGRADE)
        shards = [manifest.shards[index] for index in assignment.shards]
        if (size := sum(shard.blob.size for shard in shards)) > self._cache.limit:
            raise PotluckError(
                f"its share of the data takes {format_size(size)}, "
                f"and its --cache-size is {format_size(self._cache.limit)}",
                Code.CACHE_TOO_SMALL,
                size,
                self._cache.limit,
            )
        return shards

    async def _catch_up(
        self, assignment: Assignment, replica: Replica, work: Work, transfers: Transfers, folder: Path
    ) -> None:
        misses = 0
        while replica.hash != assignment.model_hash or replica.version != assignment.model_version:
            have = replica.version if replica.HasField("version") else None
            # Version 0 was built here, and only the coordinator can say whether it is the job's.
            if have and have + 1 == assignment.model_version and assignment.HasField("delta"):
                plan = CatchUpReply(deltas=[assignment.delta])
            else:
                plan = await transfers.catch_up(have, replica.hash)
            afresh = plan.HasField("snapshot")
            blobs = [*[plan.snapshot] * afresh, *plan.deltas]
            paths = [
                folder / f"download-{number}-{blob.sha256.hex()[:16]}" for number, blob in enumerate(blobs)
            ]
            for stale in folder.glob("download-*"):
                if stale.with_suffix("") not in paths:
                    stale.unlink()
            work.begin("downloading the model", sum(blob.size for blob in blobs), "down")
            try:
                await _together(transfers.download(blob, path) for blob, path in zip(blobs, paths))
            except GoneError:
                if (misses := misses + 1) >= _MOST_MISSES:
                    raise
                replica = Replica()  # a commit has dropped that blob, and a newer snapshot is there
                continue
            sync = Sync(
                snapshot=str(paths[0]) if afresh else "",
                snapshot_version=plan.snapshot_version,
                deltas=map(str, paths[afresh:]),
                version=assignment.model_version,
                hash=assignment.model_hash,
            )
            replica = (await self.worker.call(WorkerRequest(sync=sync))).replica
            for path in paths:
                path.unlink()
            if not replica.HasField("version"):
                if afresh:
                    raise PassingError("the snapshot does not match the published model's hash", Code.DAMAGED)
                log.warning("the model here differs from the published one, so all of it is fetched again")


def _replica_size(folder: Path) -> int:
    with contextlib.suppress(FileNotFoundError):  # it is just being replaced
        return max((path.stat().st_size for path in folder.glob("replica-*")), default=0)
    return 0


async def _together(downloads: Iterable[Awaitable[object]]) -> None:
    """A few at a time, to hide the round trips. The first failure stops the rest."""
    pending = iter(downloads)

    async def lane() -> None:
        for download in pending:
            await download

    lanes = [asyncio.ensure_future(lane()) for _ in range(_DOWNLOADS_AT_ONCE)]
    try:
        await asyncio.gather(*lanes)
    finally:
        for task in lanes:
            task.cancel()
