"""Puts the rows of a log in order, and finds where it is unbroken."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Sequence

import numpy as np
from numpy.typing import NDArray

from potluck.data.names import value_key
from potluck.data.numbers import is_blank, is_number
from potluck.errors import Code, PotluckError

if TYPE_CHECKING:
    from potluck.data.table import Rows

# Months differ in length, and loggers run a little early or late.
SLACK = 1.5


class Timeline:
    """With no time column, the rows are taken to be in order and evenly spaced."""

    def __init__(self, time: str | None, series: Sequence[str]) -> None:
        self._time, self._series = time, series
        self._times: list[NDArray[Any]] = []
        self._members: list[NDArray[Any]] = []
        self._numbers: dict[tuple[str, ...], int] = {}
        self.names: list[str] = []
        self.timed = time is not None

    def add(self, rows: Rows) -> None:
        coded = [rows.coded(name) for name in self._series]
        keys = np.stack([codes for _, codes in coded] or [np.zeros(len(rows), np.int64)], axis=1)
        distinct, places = np.unique(keys, axis=0, return_inverse=True)
        numbers = [self._number([cells[code] for (cells, _), code in zip(coded, key)]) for key in distinct]
        self._members.append(np.array(numbers)[places.reshape(-1)])
        if self._time:
            counted = rows.is_plain(self._time) or all(
                is_blank(c) or is_number(c) for c in rows.coded(self._time)[0]
            )
            times = rows.numbers(self._time)[:, 0] if counted else rows.times(self._time)
            if np.isnan(times).any():
                raise rows.refusal(int(np.isnan(times).argmax()), self._time, "it has no time. Give it one.")
            self._times.append(_as_days(times) if counted else times)

    def ordered(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
        """The rows by series and then by time, with each one's series and time."""
        members = np.concatenate(self._members)
        if not self._time:
            order = np.argsort(members, kind="stable")
            return order, members[order], np.arange(len(order), dtype=np.float64)
        times = np.concatenate(self._times)
        order = np.lexsort((times, members))
        return order, members[order], times[order]

    def step(self) -> float:
        """The usual time from one row to the next."""
        _, members, times = self.ordered()
        steps = np.diff(times)[np.diff(members) == 0]
        # An hour comes twice when the clocks go back. That is a break, and no more.
        if (steps == 0).sum() > 0.01 * len(steps) + 1 or not steps.any():
            problem = "many of its rows have the same time. Name the column of their series in [data] series."
            raise PotluckError(problem if len(steps) else "no series of it has two rows.", Code.BAD_CELL)
        return float(np.median(steps[steps > 0]))

    def _number(self, cells: list[str]) -> int:
        key = tuple(map(value_key, cells))
        if key not in self._numbers:
            self._numbers[key] = len(self.names)
            self.names.append(", ".join(cells))
        return self._numbers[key]


def _as_days(times: NDArray[Any]) -> NDArray[Any]:
    """In seconds, if all of them are dates such as 20241231."""
    try:
        if not (19_000_101 <= times.min() <= times.max() <= 21_001_231 and (times % 1 == 0).all()):
            return times
        days = [f"{day // 10_000}-{day // 100 % 100:02}-{day % 100:02}" for day in times.astype(int).tolist()]
        return np.array(days, "datetime64[s]").astype(np.float64)
    except ValueError:
        return times
