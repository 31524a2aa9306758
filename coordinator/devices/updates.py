"""Updates on their way in: received in chunks, checked, stored durably, and only then acknowledged."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, TypeVar

import grpc
from grpc import StatusCode

from coordinator.devices.downloads import Downloads
from coordinator.devices.links import Link, Refusal
from coordinator.devices.reports import check_form, check_report, reply_columns
from coordinator.driver.loop import Driver
from coordinator.driver.scores import device_columns
from coordinator.jobs.aggregators import AggregatorError
from coordinator.jobs.model_states import ModelStates
from coordinator.jobs.run import Run
from coordinator.rounds import events
from coordinator.rounds.state import Assignment
from coordinator.states import JobCode, Outcome
from coordinator.storage.blobs import Store
from potluck.errors import Code, DivergedError, MalformedError
from potluck.files import hash_file, named_like
from potluck.job.flower_app import LARGEST_MESSAGE
from potluck.job.recipe import noise_level
from potluck.memory import memory_limit
from potluck.transport.worker import WorkerError
from potluck.units import format_size
from protos.v1.device_pb2 import (
    AnswerSumRequest,
    UploadHeader,
    UploadOffsetRequest,
    UploadReply,
    UploadRequest,
)

Context = grpc.aio.ServicerContext[UploadRequest, UploadReply]
_Request = TypeVar("_Request")
MAX_UPLOADS = 64
_LARGEST_FORM = 65_536
_STALL_SECONDS = 60.0
_COPIES_OF_A_MODEL = 4


class Updates:
    def __init__(self, driver: Driver, downloads: Downloads, store: Store, states: ModelStates) -> None:
        self._driver, self._downloads, self._store, self._states = driver, downloads, store, states
        self._folder = store.folder / "incoming"
        self._folder.mkdir(exist_ok=True)
        self._receiving: dict[int, asyncio.Task[Any]] = {}
        self._taking: dict[int, asyncio.Task[None]] = {}

    def offset(self, link: Link, request: UploadOffsetRequest) -> int:
        if not self._driver.view.awaited_from(link.device.id, request.assignment):
            return 0
        partial = self._partial(request.assignment, request.sha256)
        return partial.stat().st_size if partial.exists() else 0

    async def upload(self, link: Link, context: Context) -> None:
        first = await _read(context, UploadRequest)
        if first is None or not first.HasField("header"):
            raise Refusal(StatusCode.INVALID_ARGUMENT, "an upload starts with a header.")
        header = first.header
        if header.assignment in self._taking:
            await asyncio.wait([self._taking[header.assignment]])
        assignment = self._driver.view.awaited_from(link.device.id, header.assignment)
        if assignment is None:  # a repeat, or too late; either way the device has nothing left to do
            await self._driver.deliver(events.Tick())
            return
        run = self._states.runs[assignment.job]
        if assignment.message:
            if header.update.size > (most := min(LARGEST_MESSAGE, memory_limit() // _COPIES_OF_A_MODEL)):
                await self._refuse(
                    assignment, Outcome.FAILED, f"its reply is larger than {format_size(most)}"
                )
                return
        elif assignment.round and header.update.size > (
            _LARGEST_FORM if run.rules.secure else run.prepared.layout.largest_delta
        ):
            await self._refuse(assignment, Outcome.REJECTED, "it is larger than the model")
            return
        if not assignment.round and header.update.size > (most := memory_limit() // _COPIES_OF_A_MODEL):
            reason = f"its model is larger than the coordinator has memory for, which is {format_size(most)}"
            await self._driver.deliver(events.AssignmentFailed(assignment.id, Outcome.DECLINED, reason, True))
            return
        partial = await self._receive(link, context, header, first.chunk)
        # Once all of it is here, a device that hangs up must not undo the rest.
        taking = self._taking[assignment.id] = asyncio.create_task(
            self._take(run, assignment, header, partial)
        )
        taking.add_done_callback(lambda _: self._taking.pop(assignment.id, None))
        await asyncio.shield(taking)

    async def answer_sum(self, link: Link, context: grpc.aio.ServicerContext[Any, Any]) -> None:
        async def requests() -> AsyncIterator[AnswerSumRequest]:
            while request := await _read(context, AnswerSumRequest):
                link.heard()
                yield request

        await self._driver.sums.take(link.device.id, requests())

    def forget_abandoned(self) -> None:
        for path in named_like(self._folder, r"[0-9]+-[0-9a-f]{64}"):
            number = int(path.name.partition("-")[0])
            if not (
                self._driver.view.assignment(number) or number in self._receiving or number in self._taking
            ):
                path.unlink(missing_ok=True)

    def _partial(self, assignment: int, sha256: bytes) -> Path:
        if len(sha256) != 32:
            raise Refusal(StatusCode.INVALID_ARGUMENT, "a SHA-256 has 32 bytes.")
        return self._folder / f"{assignment}-{sha256.hex()}"

    async def _receive(self, link: Link, context: Context, header: UploadHeader, chunk: bytes) -> Path:
        partial = self._partial(header.assignment, header.update.sha256)
        if older := self._receiving.get(header.assignment):  # cut off, and not yet noticed
            older.cancel()
            raise Refusal(StatusCode.ABORTED, "an earlier upload of this update is being closed. Try again.")
        if len(self._receiving) >= MAX_UPLOADS:
            raise Refusal(
                StatusCode.RESOURCE_EXHAUSTED, f"{MAX_UPLOADS} uploads are running. Try again shortly."
            )
        if header.offset > (partial.stat().st_size if partial.exists() else 0):
            raise Refusal(
                StatusCode.ABORTED, "less has arrived than the upload skips. Ask for the offset again."
            )
        for other in self._folder.glob(f"{header.assignment}-*"):
            if other != partial:
                other.unlink()
        task = asyncio.current_task()
        assert task
        self._receiving[header.assignment] = task
        try:
            with partial.open("ab") as file:
                file.truncate(size := header.offset)
                while (size := size + len(chunk)) <= header.update.size:
                    file.write(chunk)
                    if size == header.update.size:
                        return partial
                    if (request := await _read(context, UploadRequest)) is None or link.ending.done():
                        raise Refusal(StatusCode.ABORTED, "the upload ended early. Resume it.")
                    link.heard()  # on a slow link, heartbeats queue behind these chunks
                    chunk = request.chunk
            raise Refusal(StatusCode.INVALID_ARGUMENT, "the upload is longer than its header says.")
        finally:
            del self._receiving[header.assignment]

    async def _take(self, run: Run, assignment: Assignment, header: UploadHeader, partial: Path) -> None:
        report, digest = header.report, header.update.sha256.hex()
        if await asyncio.to_thread(hash_file, partial) != digest:
            partial.unlink()
            await self._refuse(assignment, Outcome.FAILED, "the update does not match its hash")
            return
        arrival: dict[str, Any] = {"update_blob": digest, "bytes_up": header.update.size}
        if assignment.message:  # only the app reads it, in its sandbox
            try:
                arrival |= reply_columns(report, run.prepared.recipe)
            except (MalformedError, DivergedError) as error:
                partial.unlink()
                await self._refuse(assignment, Outcome.FAILED, str(error))
                return
            arrival["trained"] *= not assignment.evaluate_only
        if assignment.message or not assignment.round:  # a first model is checked as it is adopted
            await self._keep(partial, digest, events.UpdateArrived(assignment.id), arrival)
            return
        if run.rules.equal_work and 0 < report.completed < 1:
            partial.unlink()
            await self._refuse(assignment, Outcome.CANCELLED, "this job takes only work that was finished")
            return
        version = assignment.round - 1
        base = (await self._downloads.checkpoints(run.id, lambda rows: version in rows)).get(version)
        assigned = sum(run.shards[index].samples for index in assignment.shards) if run.manifest else None
        try:
            recipe = run.at(assignment.round).prepared.recipe
            hidden = (run.rules.secure or noise_level(recipe) == "device") and not recipe.served
            check_report(report, recipe, assigned, assignment.evaluate_only or hidden)
            if hidden and not (run.rules.secure or assignment.evaluate_only):
                report.completed = 1.0  # as it must be, and the weights divide by it
            scores = (
                await asyncio.to_thread(device_columns, recipe, report.holdout)
                if report.holdout.samples and not run.rules.secure
                else {}
            )
            if base and report.model_hash and report.model_hash.hex() != base.published_hash:
                raise MalformedError("it was trained from another model than the published one")
            if run.rules.secure:
                norm, buffer_norm, scored = 0.0, 0.0, check_form(partial.read_bytes(), run.prepared.layout)
            else:
                (norm, buffer_norm), scored = await self._states.measure(run, partial, version), bool(scores)
        except (MalformedError, DivergedError, WorkerError) as error:
            partial.unlink()
            outcome = Outcome.DIVERGED if error.code == Code.DIVERGED else Outcome.REJECTED
            await self._refuse(assignment, outcome, str(error))
            return
        except AggregatorError as error:  # no fault of the device's
            await self._driver.deliver(events.JobFailed(run.id, str(error), JobCode.NONE))
            return
        columns = (
            "samples",
            "trained",
            "steps",
            "completed",
            "train_loss",
            "download_seconds",
            "train_seconds",
        )
        arrival |= {
            **{column: getattr(report, column) for column in columns},
            **scores,
            "epsilon": report.epsilon if report.HasField("epsilon") else None,
            "norm": norm,
            "buffer_norm": buffer_norm,
            "replica_hash": report.model_hash.hex(),
        }
        # The scheduler does not know how many samples a script's shard has, and counts in shards.
        done = len(assignment.shards) * report.completed if run.code and assignment.shards else report.trained
        loss = 1.0 if run.rules.blind else report.train_loss
        event = events.UpdateArrived(
            assignment.id, done, loss, report.download_seconds, scored or not run.code
        )
        await self._keep(partial, digest, event, arrival)

    async def _keep(
        self, partial: Path, digest: str, event: events.UpdateArrived, arrival: dict[str, Any]
    ) -> None:
        with self._store.holding() as hold:
            await asyncio.to_thread(hold.adopt, partial, digest)
            await self._driver.deliver(event, arrival)

    async def _refuse(self, assignment: Assignment, outcome: Outcome, reason: str) -> None:
        await self._driver.deliver(events.AssignmentFailed(assignment.id, outcome, reason))


async def _read(context: grpc.aio.ServicerContext[Any, Any], kind: type[_Request]) -> _Request | None:
    try:
        async with asyncio.timeout(_STALL_SECONDS):
            request = await context.read()
    except TimeoutError:
        raise Refusal(StatusCode.ABORTED, "the upload stalled. Resume it.") from None
    return request if isinstance(request, kind) else None
