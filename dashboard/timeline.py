"""One round, as a bar for each device."""

from collections.abc import Iterator
from typing import NamedTuple

import altair as alt
import pandas as pd

from coordinator.registry.tables import AssignmentRow
from coordinator.states import Outcome
from dashboard import charts
from dashboard.markup import private
from potluck.units import format_duration

MOST_BARS = 30
_PHASES = {
    "download": charts.PURPLE,
    "training": charts.BLUE,
    "upload": charts.GREEN,
    "at work": "#9db9f5",
    "no update": charts.GREY,
}


class Bar(NamedTuple):
    device: str
    name: str
    phases: list[tuple[str, float, float]]  # in seconds from the round's start
    mark: str
    reason: str

    @property
    def end(self) -> float:
        return self.phases[-1][2]

    @property
    def summary(self) -> str:
        return ", ".join(f"{phase} {format_duration(end - start)}" for phase, start, end in self.phases)


def outcome_of(row: AssignmentRow) -> str:
    late = row.outcome == Outcome.ACCEPTED and (row.counted_in or 0) > row.round
    return "late" if late else row.outcome


def bars_of(assignments: list[tuple[AssignmentRow, str]], now: float) -> list[Bar]:
    """The last to finish comes first."""
    zero = min((row.issued_at for row, _ in assignments), default=0.0)
    bars = [
        Bar(
            row.device_id,
            name,
            list(_phases(row, zero, now)),
            ""
            if outcome_of(row) in (Outcome.ACCEPTED, Outcome.RECEIVED, Outcome.WORKING)
            else outcome_of(row),
            private(row.reason),
        )
        for row, name in assignments
    ]
    return sorted(bars, key=lambda bar: -bar.end)


def _phases(row: AssignmentRow, zero: float, now: float) -> Iterator[tuple[str, float, float]]:
    start = row.issued_at - zero
    if row.received_at is None:
        yield "no update" if row.ended_at else "at work", start, max(start, (row.ended_at or now) - zero)
        return
    # The device timed the first two. What is left of our own timing is encoding and sending.
    end = max(start, row.received_at - zero)
    loaded = min(end, start + row.download_seconds)
    trained = min(end, loaded + row.train_seconds)
    yield from (("download", start, loaded), ("training", loaded, trained), ("upload", trained, end))


def draw_timeline(bars: list[Bar]) -> None:
    kept = [bar for bar in bars if bar.mark][: 2 * MOST_BARS // 3]
    kept += sorted((bar for bar in bars if bar not in kept), key=lambda bar: bool(bar.mark))[
        : MOST_BARS - len(kept)
    ]
    kept.sort(key=lambda bar: -bar.end)
    labels, longest = charts.unique(bar.name for bar in kept), max(0.1, kept[0].end)
    unit, title = (60, "minutes") if longest > 300 else (1, "seconds")
    phases = pd.DataFrame(
        [
            (
                label,
                phase,
                start / unit,
                end / unit,
                format_duration(end - start),
                bar.reason or bar.mark or "fine",
            )
            for label, bar in zip(labels, kept, strict=True)
            for phase, start, end in bar.phases
        ],
        columns=["device", "phase", "start", "end", "took", "outcome"],
    )
    marks = pd.DataFrame(
        [
            (
                label,
                bar.end / unit,
                bar.mark,
                charts.ORANGE if bar.mark in ("late", "cancelled") else charts.RED,
            )
            for label, bar in zip(labels, kept, strict=True)
            if bar.mark
        ],
        columns=["device", "start", "mark", "colour"],
    )
    room = alt.Scale(domain=[0, longest / unit * (1.3 if len(marks) else 1)])
    x = alt.X("start:Q", title=f"{title} from the start of the round", scale=room, axis=alt.Axis(tickCount=6))
    y = alt.Y("device:N", title=None, sort=labels, axis=alt.Axis(ticks=False, labelOverlap=False))
    present = [phase for phase in _PHASES if phase in set(phases["phase"])]
    scale = alt.Scale(domain=present, range=[_PHASES[phase] for phase in present])
    colour = alt.Color("phase:N", scale=scale, legend=alt.Legend(columns=3, orient="top", offset=8))
    tips = ["device:N", "phase:N", "took:N", "outcome:N"]
    chart = alt.Chart(phases).mark_bar(size=14).encode(x, alt.X2("end:Q"), y, colour, tooltip=tips)
    words = alt.Chart(marks).mark_text(align="left", dx=5, fontWeight="bold")
    words = words.encode(x, y, alt.Text("mark:N"), alt.Color("colour:N", scale=None))
    charts.draw((chart + words).resolve_scale(color="independent"), charts.rows_height(len(kept)))
