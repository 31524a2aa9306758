"""Answers a volunteer's commands: how her device stands, and the models that it has helped to train."""

import asyncio
import contextlib
import secrets
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import grpc
from grpc import StatusCode

from coordinator.devices.links import Refusal
from coordinator.jobs.models import Models
from coordinator.registry import Registry
from coordinator.registry.devices import History
from coordinator.registry.tables import JobRow, RoundRow
from coordinator.states import Admission, JobState
from coordinator.storage.blobs import LostBlobError
from potluck.errors import PotluckError
from potluck.export_files import FORMATS, ExportFormat
from potluck.files import hash_file
from potluck.job.flower_app import is_app
from potluck.text import printable, suggest
from potluck.transport.protocol import MESSAGE_BYTES
from protos.v1.device_pb2 import (
    Blob,
    ConnectReply,
    ConnectRequest,
    Credit,
    ModelFound,
    ModelRequest,
    Standing,
)

Context = grpc.aio.ServicerContext[ConnectRequest, ConnectReply]
_MOST_VISITS = 8  # of one device at once
_IDLE_SECONDS = 120.0
_JOBS_SHOWN, _EXPORTS_KEPT = 10, 2


class _Export(NamedTuple):
    path: Path
    blob: Blob


_Key = tuple[str, int, ExportFormat]  # a job, a round and a format


class Visits:
    def __init__(self, registry: Registry, models: Models) -> None:
        self._registry, self._models = registry, models
        self._visitors = Counter[str]()
        # A fleet that follows a job asks for the same file, so it is written once.
        self._exports: dict[_Key, _Export] = {}
        self._readers, self._writing = Counter[_Key](), asyncio.Lock()

    async def serve(self, device: str, context: Context) -> None:
        if self._visitors[device] >= _MOST_VISITS:
            raise Refusal(StatusCode.RESOURCE_EXHAUSTED, f"this device has {_MOST_VISITS} commands running.")
        self._visitors += Counter([device])
        reading: list[_Key] = []
        try:
            while request := await _next(context):
                await context.write(await self._answer(device, request, reading))
        finally:
            self._visitors -= Counter([device])
            self._let_go(reading)

    async def _answer(self, device: str, request: ConnectRequest, reading: list[_Key]) -> ConnectReply:
        rows = await asyncio.to_thread(self._registry.devices.among, {device})
        if not (rows and rows[0].admission == Admission.APPROVED):
            raise Refusal(StatusCode.PERMISSION_DENIED, "this device is no longer in the federation.")
        if request.HasField("standing"):
            return ConnectReply(standing=await asyncio.to_thread(self._standing, device))
        if request.HasField("model"):
            self._let_go(reading)
            return ConnectReply(model=await self._find(device, request.model, reading))
        if not (request.HasField("part") and reading):
            raise Refusal(
                StatusCode.INVALID_ARGUMENT, "a visit asks for a standing, a model or a part of it."
            )
        path, blob = self._exports[reading[0]]
        offset, length = min(request.part.offset, blob.size), min(request.part.length, MESSAGE_BYTES // 2)
        return ConnectReply(part=await asyncio.to_thread(_part, path, offset, length))

    def _standing(self, device: str) -> Standing:
        helped = {job.id for job in self._registry.assignments.jobs_of(device)}
        jobs = [job for job in self._registry.jobs.all() if job.id in helped or JobState(job.state).active]
        jobs.sort(key=lambda job: (not JobState(job.state).active, -job.created_at))

        def credit(job: str | None) -> Credit:
            done = self._registry.devices.histories(job=job, device=device).get(device) or History()
            return Credit(
                updates=done.accepted,
                scoring_passes=done.scored,
                samples=done.samples,
                train_seconds=done.train_seconds,
            )

        return Standing(
            credit=credit(None),
            jobs=[
                Standing.Job(
                    id=job.id,
                    name=job.name,
                    state=job.state,
                    rounds_done=job.committed,
                    rounds=job.rounds,
                    best=_score(job, self._registry.rounds.best(job.id)) if job.id in helped else {},
                    credit=credit(job.id),
                )
                for job in jobs[:_JOBS_SHOWN]
            ],
        )

    async def _find(self, device: str, request: ModelRequest, reading: list[_Key]) -> ModelFound:
        own = await asyncio.to_thread(self._registry.assignments.jobs_of, device)
        if not (job := own_job(own, request.job)):
            advice = suggest(request.job, [job.name for job in own]) if own else "It has helped none so far."
            reason = f'this device has not helped to train a job "{printable(request.job, 100)}". {advice}'
            raise Refusal(StatusCode.FAILED_PRECONDITION, reason)
        if is_app(job.settings) or not job.committed:
            reason = "is a Flower app, whose files its owner has" if job.committed else "has no round done"
            raise Refusal(StatusCode.FAILED_PRECONDITION, f'the job "{job.name}" {reason}.')
        best = await asyncio.to_thread(self._registry.rounds.best, job.id) if request.best else None
        model = job.settings.get("model", {})
        found = ModelFound(
            job=job.id,
            job_name=job.name,
            round=best.number if best else job.committed,
            is_best=best is not None,
            model=model.get("name", ""),
            tune=model.get("tune", ""),
            own_code="code" in job.settings,
        )
        if request.format:
            if not (form := next((f for f in FORMATS.values() if f == request.format), None)):
                raise Refusal(StatusCode.INVALID_ARGUMENT, "the coordinator has no such format.")
            found.blob.CopyFrom(await self._export(job, key := (job.id, found.round, form)))
            self._readers[key] += 1
            reading.append(key)
        return found

    async def _export(self, job: JobRow, key: _Key) -> Blob:
        async with self._writing:
            if key not in self._exports:
                path = self._models.scratch / f"export-{secrets.token_hex(8)}"
                try:
                    await self._models.export(job, key[1], key[2], path)
                    digest = bytes.fromhex(await asyncio.to_thread(hash_file, path))
                except BaseException as error:
                    path.unlink(missing_ok=True)
                    if isinstance(error, LostBlobError):
                        raise Refusal(
                            StatusCode.FAILED_PRECONDITION, "the coordinator's copy is damaged."
                        ) from None
                    if isinstance(error, PotluckError):
                        raise Refusal(StatusCode.FAILED_PRECONDITION, str(error)) from None
                    raise
                self._exports[key] = _Export(path, Blob(sha256=digest, size=path.stat().st_size))
            return self._exports[key].blob

    def _let_go(self, reading: list[_Key]) -> None:
        self._readers -= Counter(reading)
        if reading:  # its job may be deleted, and must then leave nothing behind
            asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._drop_unread, 0)
        reading.clear()
        self._drop_unread(_EXPORTS_KEPT)

    def _drop_unread(self, but_for: int) -> None:
        for key in [key for key in reversed(self._exports) if key not in self._readers][but_for:]:
            self._exports.pop(key).path.unlink(missing_ok=True)


def own_job(own: list[JobRow], reference: str) -> JobRow | None:
    """By name, the newest; or else by the start of its id."""
    found = [job for job in own if job.name == reference][:1]
    found = found or [job for job in own if reference and job.id.startswith(reference)]
    if len(found) > 1:
        raise Refusal(StatusCode.INVALID_ARGUMENT, "several jobs' ids start like that. Give more of it.")
    return found[0] if found else None


async def _next(context: Context) -> ConnectRequest | None:
    with contextlib.suppress(TimeoutError):
        request = await asyncio.wait_for(context.read(), _IDLE_SECONDS)
        return request if isinstance(request, ConnectRequest) else None
    return None


def _part(path: Path, offset: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)


def _score(job: JobRow, best: RoundRow | None) -> dict[str, float]:
    if not best:
        return {}
    scores = {"loss": best.test_loss, "accuracy": best.test_accuracy, **(best.metrics or {})}
    names = job.settings["evaluate"].get("metric"), "accuracy", "loss"
    return next(({name: scores[name]} for name in names if scores.get(name) is not None), {})
