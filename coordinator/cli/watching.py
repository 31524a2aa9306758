"""Follows a job as its rounds come in."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    SpinnerColumn,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Column

from coordinator.cli.submitting import remarks
from coordinator.cli.tables import ROUND_HEADER, round_line
from coordinator.cover import devices_score
from coordinator.states import JobState
from potluck.client.http import Client, job_path
from potluck.errors import PotluckError, StorageError
from potluck.transport.pinning import UnreachableError

_POLL_SECONDS = 0.2
_QUIET_SECONDS = 3.0  # off a terminal, a reason is printed once it has stood for this long
_PATIENCE_SECONDS = 120.0


def watch(
    connect: Callable[[], Client],
    job: str,
    first: int,
    last: int | None,
    console: Console,
    told: Iterable[str],
    check: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """Prints the rounds from `first` to `last`, or to where the job stops. Returns the final status.

    `told` are the remarks on the job that have been printed already.
    """
    columns = (
        *(SpinnerColumn(), BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn()),
        TextColumn("{task.description}", markup=False, table_column=Column(ratio=1)),
    )
    statuses, upcoming = Statuses(connect, job_path(job)), first
    reason, reason_since, reason_shown = "", 0.0, True
    noted = set(told)
    with Progress(
        *columns, console=console, transient=True, expand=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("")
        while True:
            check()
            status = statuses.fetch(since=upcoming)
            going = JobState(status["state"]).active or status["stalled"]
            for round_ in status["rounds"]:
                # Devices score a round during the next one.
                unscored = round_["score_due"] or (
                    devices_score(status["settings"]) and round_ is status["rounds"][-1]
                )
                if (going and unscored) or (last and upcoming > last):
                    break
                if upcoming == first:
                    console.print(ROUND_HEADER, style="bold")
                console.print(round_line(round_))
                upcoming += 1
            for line in (*remarks(status), *(f"note: {note}" for note in sorted(status["left_out"]))):
                if line not in noted:
                    console.print(line)
                    noted.add(line)
            end = last or status["rounds_target"]
            if not going or (upcoming > end and end < status["rounds_target"]):
                break
            bar.update(
                task,
                completed=status["rounds_done"] - first + 1,
                total=end - first + 1,
                description=status["reason"],
            )
            if status["reason"] != reason:
                reason, reason_since, reason_shown = status["reason"], time.monotonic(), False
            if (
                not console.is_terminal
                and not reason_shown
                and time.monotonic() - reason_since > _QUIET_SECONDS
            ):
                console.print(reason)
                reason_shown = True
            time.sleep(_POLL_SECONDS)
    if status["state"] == JobState.FAILED:
        raise PotluckError(f'the job "{status["name"]}" failed: {status["reason"]}')
    if upcoming <= end and status["state"] != JobState.FINISHED:
        raise PotluckError(
            f'the job "{status["name"]}" stopped after round {upcoming - 1}: {status["reason"]}.'
        )
    return status


class Statuses:
    """Rides out an outage of storage, and a restart of the coordinator, which may change its port."""

    def __init__(self, connect: Callable[[], Client], path: str) -> None:
        self._connect, self._path, self._client = connect, path, connect()
        self._last: dict[str, Any] | None = None
        self._heard_at = time.monotonic()

    def fetch(self, **query: int) -> dict[str, Any]:
        try:
            try:
                status: dict[str, Any] = self._client.get(self._path, **query)
            except UnreachableError:
                self._client, lost = self._connect(), self._client
                lost.close()
                status = self._client.get(self._path, **query)
        except UnreachableError:
            if self._last is None or time.monotonic() - self._heard_at > _PATIENCE_SECONDS:
                raise
            return {**self._last, "rounds": [], "reason": "the coordinator is not answering; waiting for it"}
        except StorageError as error:
            if self._last is None:
                raise
            self._heard_at = time.monotonic()
            return {**self._last, "rounds": [], "reason": f"{error}; waiting for it"}
        self._last, self._heard_at = status, time.monotonic()
        return status
