"""What every page starts from: the registry, and whether the coordinator is up."""

import functools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import streamlit as st

from coordinator.registry import Registry
from coordinator.registry.tables import DeviceRow, HeartbeatRow, JobRow, RoundRow
from coordinator.states import Admission, has_diverged
from dashboard.markup import notice
from potluck.coordinator_home import DASHBOARD_HOME, CoordinatorHome
from potluck.errors import PotluckError
from potluck.units import format_duration

_REFRESH_SECONDS = 3


@dataclass(frozen=True)
class Live:
    home: CoordinatorHome
    registry: Registry
    heartbeat: HeartbeatRow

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

    def job_state(self, job: JobRow) -> str:
        last = self.last_round(job)
        scores = (last.test_loss, last.metrics) if last else (None, None)
        return "diverged" if has_diverged(job.code, job.settings, *scores) else job.state


def ago(moment: float) -> str:
    return f"{format_duration(max(0.0, time.time() - moment))} ago"


def job_options(jobs: list[JobRow]) -> dict[str, str]:
    """By the start of their ids, the newest first."""
    return {job.id[:8]: f"{job.name} ({job.id[:8]})" for job in reversed(jobs)}


@st.cache_resource(max_entries=1, show_spinner=False)
def _open(place: Path | str, inode: int) -> Registry:
    """A registry that was restored from a backup is another file."""
    return Registry(place, read_only=True)


def live_page(draw: Callable[[Live], None]) -> Callable[[], None]:
    @st.fragment(run_every=_REFRESH_SECONDS)
    @functools.wraps(draw)
    def page() -> None:
        home = CoordinatorHome(Path(os.environ[DASHBOARD_HOME]))
        banner = st.empty()  # always there, so that the rest of the page keeps its place
        try:
            url = os.environ.get("POTLUCK_DATABASE")
            if not (url or home.registry.exists()):
                notice(
                    "plain",
                    "This home has no registry. Start a coordinator with `coordinator serve`, "
                    "or give the dashboard its `--database`.",
                )
                return
            registry = _open(url, 0) if url else _open(home.registry, home.registry.stat().st_ino)
            heartbeat = registry.heartbeat.last()
            if not heartbeat.running:
                seen = f" It was last seen {ago(heartbeat.at)}." if heartbeat.at else ""
                with banner:
                    notice(
                        "bad",
                        f"The coordinator is down.{seen} `coordinator serve` starts it. "
                        "If it is running, it cannot use its storage: see `coordinator status`.",
                    )
            draw(Live(home, registry, heartbeat))
        except (PotluckError, OSError) as error:
            notice("bad", f"The registry cannot be read: {error}")

    return page
