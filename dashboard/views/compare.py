"""Jobs side by side."""

import itertools
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import streamlit as st

from coordinator.cover import CROWD, breadth, cover_text, standing
from coordinator.jobs.grid import shown as as_text
from coordinator.registry.progress import Point
from coordinator.registry.tables import JobRow, RoundRow
from dashboard import charts, controls, markup
from dashboard.live import Live, job_options
from dashboard.markup import ABSENT
from dashboard.page import live_page, no_jobs, no_such_job
from dashboard.scoring import Metric, scores_of, shown_score
from potluck.units import format_number, format_size

_NEWEST, _LISTED = 5, 100
_ANY = "any"
_FILES = {"data.train": "train", "data.test": "test", "model.file": "model", "model.weights": "weights"}


class Entry(NamedTuple):
    job: JobRow
    state: str
    best: RoundRow | None  # or the last, if none was scored

    @property
    def data(self) -> str | None:
        local: str | None = self.job.settings["data"].get("local")
        return local

    @property
    def breadth(self) -> int:
        return breadth(self.best.scored_devices if self.best else None)


@live_page
def page(live: Live) -> None:
    jobs = live.registry.jobs.all()
    if not jobs:
        no_jobs(live)
        return
    st.html(markup.headline("Compare"))
    chosen = _choose(live, jobs)
    if not chosen:
        return
    entries = [
        Entry(job, live.job_state(job), live.best_round(job) or live.last_round(job)) for job in chosen
    ]
    _sort(entries)
    _curves(live, entries)
    with st.container(border=True):
        st.html(
            markup.title(
                "Ranking",
                "by each job's best round" + f"; {_LISTED} of {len(entries):,}" * (len(entries) > _LISTED),
            )
        )
        _ranking(live, entries)


def _sort(entries: list[Entry]) -> None:
    """Outside one sweep, a cover is measured only against those of jobs on the same data."""
    one_sweep = len({entry.job.sweep or entry.job.id for entry in entries}) == 1
    widest = {entry.data: entry.breadth for entry in sorted(entries, key=lambda entry: entry.breadth)}

    def key(entry: Entry) -> tuple[float, ...]:
        if not (best := entry.best):
            return standing(entry.state, None, None, None, None)
        cover = entry.breadth if one_sweep or 0 < entry.breadth < widest[entry.data] else CROWD
        return standing(entry.state, cover, best.merit, best.test_loss, best.train_loss)

    entries.sort(key=key)


def _choose(live: Live, jobs: list[JobRow]) -> list[JobRow]:
    """With no choice in the link, the newest sweep."""
    sweeps = {job.sweep: job.sweep for job in reversed(jobs) if job.sweep}
    asked = controls.asked("sweep") or (_ANY if controls.asked("jobs") else next(iter(sweeps), _ANY))
    if asked != _ANY and asked not in sweeps:
        st.html(markup.notice("plain", "There is no such sweep.", markup.link("Show the newest", "compare")))
        return []
    left, right = st.columns([1, 2])
    with left:
        sweep = controls.menu("Sweep", "sweep", {**sweeps, _ANY: "Any jobs"}, start=asked, resets="jobs")
    options = job_options([job for job in jobs if sweep in (_ANY, job.sweep)])
    named = controls.all_asked("jobs")
    start = list(options)[: _NEWEST * (sweep == _ANY)] if named is None else [*map(live.short_id, named)]
    if not all(start):
        no_such_job("compare")
        return []
    with right:
        wanted = controls.several("Jobs" if sweep == _ANY else "Only these jobs", "jobs", options, start)
    wanted = wanted or ([] if sweep == _ANY else list(options))
    if not wanted:
        st.html(markup.notice("plain", "Choose some jobs above."))
    return [job for job in jobs if job.id[:8] in wanted]


def _curves(live: Live, entries: list[Entry]) -> None:
    most = len(charts.PALETTE)
    # In the order of submission, so that a job keeps its colour when the ranking changes.
    drawn = sorted(entries[:most], key=lambda entry: entry.job.created_at)
    curves = [live.registry.progress.curve(entry.job, 150) for entry in drawn]
    if not any(curves):
        return
    names = charts.unique(entry.job.name for entry in drawn)
    names = [name + " (diverged)" * (e.state == "diverged") for name, e in zip(names, drawn, strict=True)]
    colours = [
        charts.RED if e.state == "diverged" else c for e, c in zip(drawn, charts.PALETTE, strict=False)
    ]
    axis = charts.Axis(curves)
    measures = {"test_accuracy": "Test accuracy", "test_loss": "Test loss", "train_loss": "Training loss"}
    present = [key for key in measures if any(getattr(p, key) is not None for curve in curves for p in curve)]
    if all(p.test_accuracy is not None or p.test_loss is None for curve in curves for p in curve):
        present = [key for key in present if key != "test_loss"]  # accuracy says it for every job
    shown: dict[str, Callable[[Point], float | None]] = {measures[key]: attrgetter(key) for key in present}
    deciding = {one for e in drawn if e.best and (one := Metric.of(e.job, e.best))}
    if len(deciding) == 1 and (metric := deciding.pop()).name not in ("accuracy", "loss"):
        shown.pop("Test loss", None)
        shown = {f"Test {metric.name}": metric.at, **shown}
    for column, (title, value) in zip(st.columns(len(shown) or 1), shown.items(), strict=False):
        with column, st.container(border=True):
            st.html(markup.title(title, f"the best {most}" if len(entries) > most else ""))
            lines = {name: [(p, value(p)) for p in curve] for name, curve in zip(names, curves, strict=True)}
            charts.curves(axis, lines, colours, title.partition(" ")[2])


def _flat(settings: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat.update(_flat(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = format_number(value, 12) if isinstance(value, float) else as_text(value)
    return flat


def _differences(jobs: list[JobRow]) -> dict[str, list[str]]:
    """For each key that differs, its value in each job."""
    settings = [_flat({**job.settings, "name": ""}) for job in jobs]
    columns = {}
    for key in dict.fromkeys(key for flat in settings for key in flat):
        values = [flat.get(key, ABSENT) for flat in settings]
        if len(set(values)) > 1:
            columns[key] = _tails(values) if key in _FILES else [value[:200] for value in values]
        elif key in _FILES:  # files of one name may differ
            contents = [",".join(one[:8] for one in job.sources.get(_FILES[key], [])[:3]) for job in jobs]
            if len(set(contents)) > 1:
                columns[key] = [f"{Path(values[0]).name} ({content})" for content in contents]
    return columns


def _tails(paths: list[str]) -> list[str]:
    """Without the folder that they share."""
    folders = zip(*(path.split("/")[:-1] for path in paths if path != ABSENT), strict=False)
    shared = "".join(f"{names[0]}/" for names in itertools.takewhile(lambda n: len(set(n)) == 1, folders))
    return [path.removeprefix(shared) for path in paths]


def _ranking(live: Live, entries: list[Entry]) -> None:
    entries = entries[:_LISTED]
    differing = _differences([entry.job for entry in entries])
    scores = [scores_of(entry.best) if entry.best else {} for entry in entries]
    deciding = [metric.name for e in entries if e.best and (metric := Metric.of(e.job, e.best))]
    names = [
        name for name in dict.fromkeys([*deciding, "accuracy", "loss"]) if any(name in one for one in scores)
    ]
    rows = [
        (
            place + 1,
            markup.link(job.name, "", job=job.id[:8]),
            markup.pill(state),
            *(shown_score(name, scores[place].get(name)) for name in names),
            markup.number(best.train_loss if best else None),
            *(values[place] for values in differing.values()),
            _best_round(best) if best else ABSENT,
            format_size(live.registry.progress.traffic(job.id).total),
        )
        for place, (job, state, best) in enumerate(entries)
    ]
    scored = (f"Test {name}" for name in names)
    header = ("Rank", "Job", "State", *scored, "Training loss", *differing, "Best round", "Traffic")
    st.html(markup.table(header, rows))


def _best_round(best: RoundRow) -> str:
    return ", ".join(filter(None, [f"{best.number:,}", cover_text(best.scored_devices, best.scored_samples)]))
