"""Charts. Labels and tooltips are drawn as text, whatever they hold."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import altair as alt
import pandas as pd
import streamlit as st

from coordinator.registry.progress import Point
from dashboard import controls

BLUE, ORANGE, GREEN, RED, GREY, PURPLE = "#4c80f0", "#e8912d", "#2aa876", "#e5484d", "#8a909b", "#9b6be0"
PALETTE = (BLUE, ORANGE, GREEN, PURPLE, "#1fb0c9", "#e06aa8", "#a3a622", "#a0694b", GREY, "#2f4fa8")
HEIGHT = 310
_PLAIN = ",.4~r"  # a number with no exponent


def draw(chart: Any, height: int = HEIGHT) -> None:
    legend = {
        "orient": "bottom",
        "title": None,
        "labelLimit": 220,
        "symbolOpacity": 1,
        "offset": 2,
        "rowPadding": 2,
    }
    st.altair_chart(
        chart.properties(height=height, padding={"top": 6, "right": 8, "bottom": 0, "left": 0})
        .configure_legend(**legend)
        .configure_axis(titlePadding=6, labelPadding=6),
        width="stretch",
    )


def rows_height(rows: int) -> int:
    """Axes and the legend take their room from it too."""
    return 22 * rows + 85


def unique(names: Iterable[str], limit: int = 24) -> list[str]:
    """Short labels that differ, since a chart puts equal ones on one row.

    Each ends in an invisible space: Vega keeps labels as an object's keys, where "constructor" is taken.
    """
    labels: dict[str, None] = {}
    for name in names:
        short = name if len(name) <= limit else f"{name[: limit - 6]}\u2026{name[-5:]}"
        labels[
            next(label for n in range(1, 10**6) if (label := short + f" ({n})" * (n > 1)) not in labels)
        ] = None
    return [f"{label}\u200b" for label in labels]


class Axis:
    """What curves are drawn against, as the visitor has chosen."""

    def __init__(self, curves: Sequence[Sequence[Point]]) -> None:
        self._key = controls.switch(
            "Against", "x", {"round": "Round", "seconds": "Wall time", "bytes": "Bytes"}, "round"
        )
        furthest = max((getattr(curve[-1], self._key) for curve in curves if curve), default=0)
        units = {
            "round": [(1, "round")],
            "seconds": [(1, "seconds"), (60, "minutes"), (3600, "hours"), (86400, "days")],
            "bytes": [(10**power, f"{unit} of traffic") for power, unit in ((3, "kB"), (6, "MB"), (9, "GB"))],
        }[self._key]
        self._unit, self.title = max((unit for unit in units if 3 * unit[0] <= furthest), default=units[0])
        self._ticks = min(8, max(1, furthest - 1)) if self._key == "round" else 8

    def place(self, point: Point) -> float:
        return float(getattr(point, self._key) / self._unit)

    @property
    def x(self) -> alt.X:
        axis = alt.Axis(tickCount=self._ticks, format=",d" if self._key == "round" else _PLAIN, grid=False)
        return alt.X("x:Q", title=self.title, axis=axis, scale=alt.Scale(zero=False, nice=False))


def curves(
    axis: Axis,
    lines: Mapping[str, Sequence[tuple[Point, float | None]]],
    colours: Sequence[str],
    measure: str,
    band: Sequence[tuple[Point, float, float]] = (),
    marks: Sequence[tuple[Point, str, str]] = (),
) -> None:
    """`band` has the first line's colour. Each of `marks` is an upright line: words, then a colour."""
    rows = [
        (name, p.round, axis.place(p), y) for name, line in lines.items() for p, y in line if y is not None
    ]
    frame = pd.DataFrame(rows, columns=["line", "round", "x", "y"])
    values = [row[3] for row in rows]
    plain = _PLAIN if all(1e-12 < abs(value) < 1e15 for value in values if value) else ".3~g"
    form = ".2%" if measure == "accuracy" else plain
    # One job that blows up would otherwise flatten all the others.
    wide = measure != "accuracy" and bool(values) and min(values) > 0 and max(values) > 50 * min(values)
    y = alt.Y(
        "y:Q",
        title=f"{measure} (log scale)" if wide else measure,
        scale=alt.Scale(type="log", nice=False) if wide else alt.Scale(zero=False),
        axis=alt.Axis(format=".1~%" if measure == "accuracy" else plain, tickCount=5),
    )
    colour = alt.Color(
        "line:N", scale=alt.Scale(domain=list(lines), range=list(colours)), legend=alt.Legend(columns=2)
    )
    tips = [
        alt.Tooltip("line:N", title="of"),
        alt.Tooltip("round:Q"),
        alt.Tooltip("y:Q", title=measure, format=form),
    ]
    base = alt.Chart(frame).encode(axis.x, y, colour)
    few = max(map(len, lines.values()), default=0) <= 30
    layers = [
        base.mark_line(strokeWidth=2),
        base.mark_circle(size=36, opacity=1 if few else 0).encode(tooltip=tips),
    ]
    if band:
        edges = pd.DataFrame(
            [(axis.place(p), low, high) for p, low, high in band], columns=["x", "y", "high"]
        )
        layers.insert(
            0, alt.Chart(edges).mark_area(opacity=0.18, color=colours[0]).encode(axis.x, y, alt.Y2("high:Q"))
        )
    if marks:
        marked = pd.DataFrame([(axis.place(p), *rest) for p, *rest in marks], columns=["x", "note", "colour"])
        rule = alt.Chart(marked).mark_rule(strokeDash=[4, 3], strokeWidth=2)
        layers.append(
            rule.encode(
                axis.x, stroke=alt.Stroke("colour:N", scale=None), tooltip=["note:N"], description="note:N"
            )
        )
    draw(alt.layer(*layers), HEIGHT + 22 * ((len(lines) - 1) // 2))


def time_axis(field: str, start: float, end: float) -> alt.X:
    """For Unix times in milliseconds, which are shown in the visitor's zone."""
    form = "%H:%M:%S" if end - start < 900 else "%H:%M" if end - start < 1.5 * 86400 else "%b %d %H:%M"
    axis = alt.Axis(format=form, tickCount=6, labelOverlap=True, labelSeparation=12, grid=False)
    return alt.X(f"{field}:T", title="time", axis=axis, scale=alt.Scale(domain=[1000 * start, 1000 * end]))


def strips(
    spans: Sequence[tuple[str, float, float]], names: Mapping[str, str], start: float, end: float
) -> None:
    """When devices were online. `names` gives the rows, by id."""
    labels = dict(zip(names, unique(names.values()), strict=True))
    rows = [
        (labels[device], 1000 * came, 1000 * max(went, came + (end - start) / 500))
        for device, came, went in spans
    ]
    y = alt.Y(
        "device:N", title=None, sort=list(labels.values()), axis=alt.Axis(ticks=False, labelOverlap=False)
    )
    whole = pd.DataFrame(
        [(label, 1000 * start, 1000 * end) for label in labels.values()], columns=["device", "from", "to"]
    )
    tips = ["device:N", *(alt.Tooltip(f"{field}:T", format="%b %d %H:%M:%S") for field in ("from", "to"))]
    shape = time_axis("from", start, end), alt.X2("to:T"), y
    behind = alt.Chart(whole).mark_bar(size=14, color=GREY, opacity=0.18).encode(*shape)
    online = alt.Chart(pd.DataFrame(rows, columns=whole.columns)).mark_bar(size=14, color=GREEN, clip=True)
    draw(behind + online.encode(*shape, tooltip=tips), rows_height(len(labels)) - 30)
