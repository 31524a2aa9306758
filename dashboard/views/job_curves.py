"""A job's loss and score, round by round."""

import streamlit as st

from coordinator.cover import devices_score
from coordinator.jobs.grid import shown_keys
from coordinator.registry.progress import Point
from coordinator.registry.tables import JobRow, RoundRow
from dashboard import charts, markup
from dashboard.live import Live
from dashboard.scoring import Metric
from potluck.units import format_duration

_DASHES = {charts.GREY: "grey dashes: changed settings", charts.RED: "red dashes: held-up rounds"}


def learning(live: Live, job: JobRow, best: RoundRow | None, held_up: list[RoundRow]) -> None:
    if not (curve := live.registry.progress.curve(job)):  # it has just been deleted
        return
    axis, points = charts.Axis([curve]), {point.round: point for point in curve}
    metric = Metric.of(job, best) if best else None
    if not metric or metric.name == "loss":
        metric = Metric("accuracy", 1) if any(point.test_accuracy is not None for point in curve) else None
    held_out = metric is not None and metric.name == "accuracy" and devices_score(job.settings)
    spread = live.registry.progress.spread(job.id, [*points, *(number + 1 for number in points if held_out)])
    marks = _marks(live, job, curve, held_up)
    columns = st.columns(2 if metric else 1)
    with columns[-1], st.container(border=True):
        smoothed = f"; each point is the mean of {curve[0].round} rounds" if curve[0].round > 1 else ""
        dashes = "".join(
            f"; {words}" for colour, words in _DASHES.items() if any(mark[2] == colour for mark in marks)
        )
        st.html(markup.title("Loss", f"the band spans the devices{smoothed}{dashes}"))
        lines: dict[str, list[tuple[Point, float | None]]] = {
            "training": [(p, p.train_loss) for p in curve],
            "test": [(p, p.test_loss) for p in curve],
        }
        band = [(points[s.round], s.lowest_loss, s.highest_loss) for s in spread if s.round in points]
        band = [entry for entry in band if entry[0].train_loss is not None and "privacy" not in job.settings]
        drawn = {name: line for name, line in lines.items() if any(value is not None for _, value in line)}
        charts.curves(axis, drawn, [charts.BLUE, charts.ORANGE], "loss", band, marks)
    if metric:
        with columns[0], st.container(border=True):
            st.html(markup.title(f"Test {metric.name}", "the band spans the devices" * held_out))
            band = [
                (points[s.round - 1], s.lowest_accuracy, s.highest_accuracy)
                for s in spread
                if held_out
                and s.round - 1 in points
                and s.lowest_accuracy is not None
                and s.highest_accuracy is not None
            ]
            line = {"test": [(p, metric.at(p)) for p in curve]}
            charts.curves(axis, line, [charts.ORANGE], metric.name, band, marks)


def _marks(
    live: Live, job: JobRow, curve: list[Point], held_up: list[RoundRow]
) -> list[tuple[Point, str, str]]:
    changes = live.registry.jobs.changes(job.id)
    notes = [(one.round, f"From round {one.round}: {shown_keys(one.keys)}", charts.GREY) for one in changes]
    notes += [
        (row.number, f"Round {row.number} took {format_duration(row.seconds)}", charts.RED) for row in held_up
    ]
    return [
        (point, words, colour)
        for number, words, colour in notes
        if (point := next((p for p in curve if p.round >= number), None))
    ]
