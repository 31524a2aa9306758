"""Blobs on their way to devices. Each gets only its own jobs' models, and the data that it is assigned."""

import asyncio
import contextlib
import io
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping

from grpc import StatusCode

from coordinator.devices.links import Link, Refusal
from coordinator.devices.recent import Recent
from coordinator.devices.visits import own_job
from coordinator.driver.loop import Driver
from coordinator.jobs.run import Run, script_of
from coordinator.registry import Registry
from coordinator.registry.retention import Rows, snapshot_before
from coordinator.registry.tables import JobRow
from coordinator.rounds.state import Assignment
from coordinator.storage.blobs import Blob, LostBlobError, Store
from potluck.transport.protocol import CHUNK_BYTES
from protos.v1 import device_pb2
from protos.v1.device_pb2 import CatchUpReply, CatchUpRequest, DownloadReply, DownloadRequest

_RECENT_SECONDS = 2.0
_GONE = "that blob is not kept for this assignment."


class Downloads:
    def __init__(self, driver: Driver, registry: Registry, store: Store, runs: Mapping[str, Run]) -> None:
        self._driver, self._registry, self._store, self._runs = driver, registry, store, runs
        self._checkpoints = Recent(registry.rounds.checkpoints, _RECENT_SECONDS, 100)
        self._small = Recent(self._read_if_small, _RECENT_SECONDS, 256)

    async def checkpoints(self, job: str, needed: Callable[[Rows], object]) -> Rows:
        """A commit may have brought what is `needed` since they were read."""
        if not needed(rows := await self._checkpoints.get(job)):
            self._checkpoints.forget(job)
            rows = await self._checkpoints.get(job)
        return rows

    def _read_if_small(self, digest: str) -> bytes | None:
        path = self._store.path(digest)
        return path.read_bytes() if path.stat().st_size <= CHUNK_BYTES else None

    async def follow(self, link: Link, reference: str) -> device_pb2.Assignment:
        own = await asyncio.to_thread(self._registry.assignments.jobs_of, link.device.id)
        if not (job := own_job(own, reference)):
            return device_pb2.Assignment()
        async with self._minding_loss(job.id):
            return await asyncio.to_thread(self._newest, job)

    def _newest(self, job: JobRow) -> device_pb2.Assignment:
        newest = self._registry.rounds.checkpoint(job.id, job.committed)
        if not (job.recipe and newest and job.committed):
            return device_pb2.Assignment()
        script = script_of(job, self._store)
        return device_pb2.Assignment(
            job=job.id,
            job_name=job.name,
            recipe=self._store.blob(job.recipe).to_wire(),
            script=script.to_wire() if script else None,
            model_version=newest.version,
            model_hash=bytes.fromhex(newest.published_hash),
        )

    async def catch_up(self, link: Link, request: CatchUpRequest) -> CatchUpReply:
        job, version = request.job, request.version
        if job:
            await self._own_job(link, job)
        else:
            assignment = self._assignment(link, request.assignment)
            if assignment.message:
                return _links_after(request.have_hash.hex(), [Blob(*b) for b in assignment.message.blobs[1:]])
            job, version = assignment.job, assignment.round - 1
        kept = await self.checkpoints(job, lambda rows: version in rows)
        if (start := snapshot_before(kept, version)) is None:
            raise Refusal(StatusCode.NOT_FOUND, _GONE)

        def deltas_after(have: int) -> list[Blob]:
            rows = (kept.get(number) for number in range(have + 1, version + 1))
            return [Blob(row.delta, row.delta_size) for row in rows if row and row.delta]

        have, after_snapshot = request.have_version, deltas_after(start)
        # Retention keeps no more deltas than add up to a snapshot, beyond those that follow one.
        if request.HasField("have_version") and 0 < version - have <= len(kept):
            # A hash from before an upgrade says nothing, and the agent checks the result anyway.
            known = bytes.fromhex(kept[have].published_hash) if have in kept else b""
            deltas = deltas_after(have)
            if len(deltas) == version - have and (
                len(known) != len(request.have_hash) or known == request.have_hash
            ):
                return CatchUpReply(deltas=[delta.to_wire() for delta in deltas])
        async with self._minding_loss(job):
            snapshot = await asyncio.to_thread(self._store.blob, str(kept[start].published))
        return CatchUpReply(
            snapshot=snapshot.to_wire(),
            snapshot_version=start,
            deltas=[delta.to_wire() for delta in after_snapshot],
        )

    async def download(self, link: Link, request: DownloadRequest) -> AsyncGenerator[DownloadReply, None]:
        digest, job, assignment = request.sha256.hex(), request.job, None
        if job:
            column = await self._published(await self._own_job(link, job), digest)
        else:
            assignment = self._assignment(link, request.assignment)
            job, column = assignment.job, await self._column(assignment, digest)
        async with self._minding_loss(job):
            small = await self._small.get(digest)
            file = (
                io.BytesIO(small)
                if small is not None
                else (await asyncio.to_thread(self._store.path, digest)).open("rb")
            )
        with file:
            size = file.seek(0, os.SEEK_END)
            end = min(size, request.offset + (request.length or size))
            file.seek(min(request.offset, size))
            while (left := min(end - file.tell(), 8 * CHUNK_BYTES)) > 0 and (
                block := file.read(left) if small is not None else await asyncio.to_thread(file.read, left)
            ):
                for start in range(0, len(block), CHUNK_BYTES):
                    self._signed_in(link)
                    chunk = block[start : start + CHUNK_BYTES]
                    if assignment:
                        self._assignment(link, assignment.id)
                        self._driver.count_bytes(assignment.id, column, len(chunk))
                    yield DownloadReply(chunk=chunk)

    @contextlib.asynccontextmanager
    async def _minding_loss(self, job: str) -> AsyncIterator[None]:
        try:
            yield
        except FileNotFoundError:  # it has just been swept
            self._checkpoints.forget(job)
            raise Refusal(StatusCode.NOT_FOUND, _GONE) from None
        except LostBlobError as error:
            harm = await self._driver.notice_loss(job, error)
            self._checkpoints.forget(job)
            if harm:
                raise Refusal(StatusCode.DATA_LOSS, "the coordinator's copy is damaged.") from None
            raise Refusal(StatusCode.NOT_FOUND, _GONE) from None

    async def _own_job(self, link: Link, job: str) -> JobRow:
        for row in await asyncio.to_thread(self._registry.assignments.jobs_of, link.device.id):
            if row.id == job:
                return row
        raise Refusal(StatusCode.NOT_FOUND, _GONE)

    @staticmethod
    def _signed_in(link: Link) -> Link:
        if link.ending.done():
            raise Refusal(StatusCode.UNAUTHENTICATED, "the connection has ended. Sign in again.")
        return link

    def _assignment(self, link: Link, number: int) -> Assignment:
        if assignment := self._driver.view.awaited_from(link.device.id, number):
            return assignment
        raise Refusal(StatusCode.FAILED_PRECONDITION, "that assignment has ended.")

    async def _column(self, assignment: Assignment, digest: str) -> str:
        """Under which heading the bytes are counted."""
        if assignment.message and any(digest == own for own, _ in assignment.message.blobs):
            return "bytes_down"
        data = self._runs[assignment.job].blobs_for(assignment)
        return "bytes_data" if digest in data else await self._model_part(assignment.job, digest)

    async def _published(self, job: JobRow, digest: str) -> str:
        described = digest in (job.recipe, *job.sources.get("model", ()))
        return "bytes_data" if described else await self._model_part(job.id, digest)

    async def _model_part(self, job: str, digest: str) -> str:
        def published(rows: Rows) -> bool:
            return any(digest in (row.published, row.delta, row.guide) for row in rows.values())

        if not published(await self.checkpoints(job, published)):
            raise Refusal(StatusCode.NOT_FOUND, _GONE)
        return "bytes_down"


def _links_after(have: str, chain: list[Blob]) -> CatchUpReply:
    """Of a Flower app's model."""
    start = next((place + 1 for place, link in enumerate(chain) if link.digest == have), 0)
    snapshot = chain[0].to_wire() if chain and not start else None
    return CatchUpReply(snapshot=snapshot, deltas=[link.to_wire() for link in chain[start or 1 :]])
