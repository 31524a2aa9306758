"""What every page starts from: the registry, and whether the coordinator is up."""

import functools
import time
from dataclasses import dataclass
from pathlib import Path

from coordinator.cover import best_of
from coordinator.dashboard_setup import Setup
from coordinator.registry import Registry
from coordinator.registry.tables import DeviceRow, HeartbeatRow, JobRow, RoundRow
from coordinator.states import Admission, has_diverged
from potluck.errors import PotluckError
from potluck.job.flower_app import is_app
from potluck.units import format_duration


@functools.lru_cache(maxsize=1)
def _open(place: Path | str, inode: int) -> Registry:
    """A registry that was restored from a backup is another file."""
    return Registry(place, read_only=True)


@dataclass(frozen=True)
class Live:
    setup: Setup
    registry: Registry
    heartbeat: HeartbeatRow

    @classmethod
    def read(cls) -> "Live | None":
        """None if there is no registry."""
        setup = Setup.current()
        if not (setup.database or (file := setup.home.registry).exists()):
            return None
        registry = _open(setup.database, 0) if setup.database else _open(file, file.stat().st_ino)
        return cls(setup, registry, registry.heartbeat.last())

    @property
    def reaches_api(self) -> bool:
        """On another machine, it may have been given only the database."""
        return self.heartbeat.running and bool(
            self.setup.url or not self.setup.database or self.setup.home.in_use
        )

    @property
    def now(self) -> float:
        """History ends where the coordinator stopped."""
        return time.time() if self.heartbeat.running or not self.heartbeat.at else self.heartbeat.at

    @functools.cached_property
    def online(self) -> set[str]:
        return self.registry.churn.online() if self.heartbeat.running else set()

    def device_state(self, device: DeviceRow) -> str:
        if device.admission != Admission.APPROVED:
            return device.admission
        return (
            "offline"
            if device.id not in self.online
            else "resting"
            if device.id in self.heartbeat.resting
            else "online"
        )

    def last_round(self, job: JobRow) -> RoundRow | None:
        return next(iter(self.registry.rounds.since(job.id, job.committed)), None)

    def best_round(self, job: JobRow) -> RoundRow | None:
        """A Flower app keeps its own models, so any of its rounds may be the best."""
        if not is_app(job.settings):
            return self.registry.rounds.best(job.id)
        rows = {row.number: row for row in self.registry.rounds.since(job.id, 1)}
        return rows.get(best_of(rows.values()) or 0)

    def short_id(self, reference: str) -> str:
        """Of the job that a link names, as `job_options` has it. Empty if there is none."""
        try:
            return self.registry.jobs.find(reference).id[:8]
        except PotluckError:
            return ""

    def job_state(self, job: JobRow) -> str:
        last = self.last_round(job)
        scores = (last.test_loss, last.metrics) if last else (None, None)
        return "diverged" if has_diverged(job.code, job.settings, *scores) else job.state


def ago(moment: float) -> str:
    return f"{format_duration(max(0.0, time.time() - moment))} ago"


def job_options(jobs: list[JobRow]) -> dict[str, str]:
    """By the start of their ids, the newest first."""
    return {job.id[:8]: f"{job.name} ({job.id[:8]})" for job in reversed(jobs)}
