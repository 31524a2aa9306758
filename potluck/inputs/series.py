"""Windows of a log, each with the values that follow it."""

from __future__ import annotations

import dataclasses
from typing import Any, Iterator, List, Literal, NamedTuple, Optional, Sequence

import numpy as np
from numpy.typing import NDArray

from potluck.data.dataset import CHUNK_BYTES, Dataset
from potluck.data.series import SLACK, Timeline
from potluck.data.source import Part, Source
from potluck.data.spool import Spool
from potluck.errors import Code, PotluckError
from potluck.inputs.base import Queries, RawForm, Reading, rows_source, wrong_kind
from potluck.inputs.table import TableInputs
from potluck.inputs.targets import Targets

_GAPS = "If weekends or nights are no gaps, move the time from [data] time to ignore"
_SAMPLE = "sample number"


class _Log(NamedTuple):
    """By series, and then by time."""

    values: NDArray[np.float32]
    series: NDArray[np.int64]
    breaks: NDArray[np.bool_]  # the row does not follow on from the one before it
    names: list[str]


class SeriesInputs(TableInputs):
    """The first `predicted` features are the ones to forecast."""

    kind: Literal["series"] = "series"  # type: ignore[assignment]
    predicted: int
    window: int
    horizon: int
    time: Optional[str] = None
    series: List[str] = []
    step: Optional[float] = None

    @property
    def model_shape(self) -> tuple[int, ...]:
        return (self.window, *super().model_shape)

    @property
    def raw_forms(self) -> tuple[RawForm, ...]:
        return ("rows",)

    def describe(self) -> str:
        return f"{self.window} rows of {super().describe()} in, and {self.horizon} out"

    def example(self, samples: int, targets: Targets) -> Dataset:
        y = np.zeros((samples, self.horizon * self.predicted), np.float32)
        return Dataset(np.tile(self._usual_row(), (samples, self.window, 1)), y)

    def read(self, source: Source, reading: Reading) -> tuple[Dataset, Dataset | None]:
        """What is held out is the end of each series, and no window has rows on both sides."""
        log, length = self._log(source), self.window + self.horizon
        firsts = np.flatnonzero(np.diff(log.series, prepend=-1))
        sizes = np.diff(firsts, append=len(log.series))
        cuts = firsts + sizes - np.round(sizes * (reading.holdout or 0)).astype(np.int64)
        held = np.arange(len(log.series)) >= np.repeat(cuts, sizes)
        empty = np.isnan(log.values[:, : self.predicted]).any(axis=1)
        runs = np.cumsum(log.breaks | np.diff(held, prepend=False) | empty | np.roll(empty, 1))
        starts = np.flatnonzero(runs[: max(0, len(runs) - length + 1)] == runs[length - 1 :])
        if held[starts].all() or (reading.holdout and not held[starts].any()):
            scored = len(starts) and not held[starts].all()
            part = "held-out part" if scored else "data"
            advice = (
                "Raise [evaluate] holdout, lower them, or add data"
                if scored
                else f"Lower them, or add data. {_GAPS}"
            )
            raise PotluckError(
                f"its {part} has no {length} rows in a row with no gap, as window and horizon need. "
                f"{advice}.",
                Code.TOO_SHORT,
            )
        if (possible := int(np.maximum(sizes - length + 1, 0).sum())) > 2 * len(starts):
            source.notices.append(
                f"gaps and empty labels leave {len(starts):,} of {possible:,} windows. {_GAPS}"
            )
        rest, held_out = (self._windows(log, starts[held[starts] == side], reading) for side in (False, True))
        assert rest is not None
        return rest, held_out

    def queries(self, source: Source, reading: Reading) -> Iterator[Queries]:
        """The last rows of each series."""
        log = self._log(dataclasses.replace(source, parts=lambda: self._asked(source, reading)))
        ends = np.flatnonzero(np.diff(log.series, append=-1)) + 1
        for end, name in zip(ends, log.names):
            if end < self.window or log.breaks[end - self.window + 1 : end].any():
                raise PotluckError(
                    f"{f'the series {name}' if name else 'it'} must end in {self.window} rows with no gap."
                )
        yield Queries(log.values[ends[:, None] + np.arange(-self.window, 0)], log.names)

    def source_of(self, samples: Sequence[Any]) -> Source:
        """Rows are one log. Otherwise each sample is a list of rows or of values, oldest first."""
        if np.ndim(samples[0]) == 0:
            return super().source_of(samples)
        windows = (s.to_dict("records") if hasattr(s, "columns") else s for s in samples)
        return rows_source(
            [{**self._as_record(row), _SAMPLE: n} for n, rows in enumerate(windows) for row in rows]
        )

    def _log(self, source: Source) -> _Log:
        if source.kind != "table":
            raise wrong_kind(source, "a table")
        timeline, parts = None, []
        for part in source.parts():
            timeline = timeline or self._timeline(part, training=bool(source.label))
            timeline.add(part.x)
            parts.append(self._encode(source, part))
        if timeline is None:
            raise PotluckError("it holds no samples.")
        order, series, times = timeline.ordered()
        step, gaps = self.step if timeline.timed and self.step else 1.0, np.diff(times, prepend=-np.inf)
        if timeline.timed and source.label and not step / SLACK < timeline.step() < step * SLACK:
            raise PotluckError("its rows are not as far apart in time as the job's.", Code.WRONG_SCALE)
        breaks = (np.diff(series, prepend=-1) != 0) | (gaps > SLACK * step) | (gaps == 0)
        return _Log(np.concatenate(parts)[order], series, breaks, timeline.names)

    def _timeline(self, part: Part, training: bool) -> Timeline:
        """To predict, rows that are in order and of one series need not say so."""
        has = part.x.table.has
        series = [_SAMPLE] if has(_SAMPLE) else [name for name in self.series if training or has(name)]
        return Timeline(self.time if self.time and (training or has(self.time)) else None, series)

    def _windows(self, log: _Log, starts: NDArray[Any], reading: Reading) -> Dataset | None:
        step = max(1, CHUNK_BYTES // (4 * self.window * self.stored_width))
        with Spool(reading.scratch) as spool:
            for some in (starts[first : first + step, None] for first in range(0, len(starts), step)):
                following = log.values[some + self.window + np.arange(self.horizon), : self.predicted]
                spool.add(
                    Dataset(
                        log.values[some + np.arange(self.window)],
                        reading.targets.scaled(following).reshape(len(some), -1),
                    )
                )
            return spool.data() if len(starts) else None
