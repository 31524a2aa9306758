"""GET /metrics. It needs no token, so it names no device, and a job only by the start of its id."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from fastapi import APIRouter, Response
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from coordinator.components import Components
from coordinator.registry import Registry
from coordinator.rounds.state import Job
from coordinator.rounds.view import View
from coordinator.states import Admission, JobState
from potluck.errors import StorageError

_MOST_JOBS = 20
_TEXT = "text/plain; version=0.0.4; charset=utf-8"


class _Gauges:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()

    def add(self, name: str, meaning: str, label: str, values: Mapping[str, float | None]) -> None:
        gauge = Gauge(f"potluck_{name}", meaning, [label], registry=self.registry)
        for key, value in values.items():
            if value is not None:
                gauge.labels(key).set(value)


def metrics_routes(components: Components) -> APIRouter:
    router = APIRouter(tags=["monitoring"])

    @router.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        gauges, view = _Gauges(), components.driver.view
        _from_memory(gauges, view)
        trouble = Gauge(
            "potluck_storage_trouble", "1 while storage refuses writes.", registry=gauges.registry
        )
        trouble.set(bool(components.storage.trouble))
        online = sum(not device.quarantined for device in view.online.values())
        jobs = [(job.id, job.committed) for job in view.jobs.values() if job.state.active][:_MOST_JOBS]
        with contextlib.suppress(StorageError):  # the rest matters most just then
            await asyncio.to_thread(_from_registry, gauges, components.registry, online, jobs)
        return Response(
            generate_latest(gauges.registry) + generate_latest(components.counters.registry),
            media_type=_TEXT,
        )

    return router


def _wanted(job: Job, now: float) -> int:
    """How many more workers the job could keep busy."""
    every = job.rules.round.every
    sleeps = every and not job.round and job.last_started is not None and now < job.last_started + every
    if sleeps or job.at_target or not job.state.active:
        return 0
    return max(0, (job.rules.round.max_devices or job.rules.min_devices) - len(job.working))


def _from_memory(gauges: _Gauges, view: View) -> None:
    jobs, now = list(view.jobs.values()), time.monotonic()
    by_data = {"served": [j for j in jobs if not j.rules.local], "local": [j for j in jobs if j.rules.local]}
    running = {data: sum(len(job.working) for job in group) for data, group in by_data.items()}
    queued = {data: sum(_wanted(job, now) for job in group) for data, group in by_data.items()}
    gauges.add("work_running", "Assignments that devices are working on.", "data", running)
    gauges.add("work_queued", "Further workers that active jobs could keep busy.", "data", queued)
    wanted = {data: running[data] + queued[data] for data in by_data}
    gauges.add("workers_wanted", "Running and queued work together, for an autoscaler.", "data", wanted)
    states = Counter(job.state for job in jobs)
    gauges.add("jobs", "Jobs that have not ended.", "state", {s: states[s] for s in JobState if not s.ended})


def _from_registry(gauges: _Gauges, registry: Registry, online: int, jobs: Sequence[tuple[str, int]]) -> None:
    admissions = registry.devices.admissions()
    devices = {str(state): admissions.get(state, 0) for state in Admission}
    devices.update(online=online, offline=max(0, devices.pop(Admission.APPROVED) - online))
    gauges.add("devices", "Devices.", "state", devices)
    last = {job[:8]: row for job, number in jobs for row in registry.rounds.since(job, number)}
    scored = {job[:8]: row for job, n in jobs for row in registry.progress.last_scored(job, n, 1)}
    gauges.add("job_round", "An active job's committed rounds.", "job_id", {job[:8]: n for job, n in jobs})
    for name, rows in (("train_loss", last), ("test_loss", scored), ("test_accuracy", scored)):
        values = {job: getattr(row, name) for job, row in rows.items()}
        gauges.add(f"job_{name}", f"An active job's latest {name.replace('_', ' ')}.", "job_id", values)
