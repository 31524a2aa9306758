"""Jobs side by side."""

from typing import Any, NamedTuple

import streamlit as st

from coordinator.cover import CROWD, breadth, cover_text, standing
from coordinator.jobs.grid import shown as as_text
from coordinator.registry.tables import JobRow, RoundRow
from dashboard import charts, controls, markup
from dashboard.live import Live, job_options, live_page
from dashboard.markup import ABSENT, shown
from potluck.units import format_size

_NEWEST, _LISTED = 5, 100
_PATHS = ("data.train", "data.test", "model.file", "model.weights")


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
        markup.notice(
            "plain", "There is nothing to compare yet. Run a grid of jobs with `coordinator sweep job.toml`."
        )
        return
    markup.headline("Compare")
    chosen = _choose(jobs)
    if not chosen:
        markup.notice("plain", "Choose some jobs above.")
        return
    entries = [
        Entry(job, live.job_state(job), live.registry.rounds.best(job.id) or live.last_round(job))
        for job in chosen
    ]
    _sort(entries)
    _curves(live, entries)
    with st.container(border=True):
        markup.title(
            "Ranking",
            "by each job's best round" + f"; {_LISTED} of {len(entries):,}" * (len(entries) > _LISTED),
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


def _choose(jobs: list[JobRow]) -> list[JobRow]:
    sweeps = {job.sweep: job.sweep for job in reversed(jobs) if job.sweep}
    left, right = st.columns([1, 2])
    with left:
        sweep = controls.menu("Sweep", "sweep", {"": "Any jobs", **sweeps}, forget="jobs")
    options = job_options([job for job in jobs if not sweep or job.sweep == sweep])
    with right:
        wanted = controls.several(
            "Only these jobs" if sweep else "Jobs", "jobs", options, [] if sweep else list(options)[:_NEWEST]
        )
    wanted = wanted or (list(options) if sweep else [])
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
    for column, key in zip(st.columns(len(present)), present, strict=True):
        with column, st.container(border=True):
            markup.title(measures[key], f"the best {most}" if len(entries) > most else "")
            lines = {
                name: [(p, getattr(p, key)) for p in curve] for name, curve in zip(names, curves, strict=True)
            }
            charts.curves(axis, lines, colours, key.rpartition("_")[2])


def _flat(settings: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat.update(_flat(value, f"{prefix}{key}."))
        elif prefix and prefix + key not in _PATHS:
            flat[prefix + key] = markup.private(f"{value:g}" if isinstance(value, float) else as_text(value))[
                :60
            ]
    return flat


def _ranking(live: Live, entries: list[Entry]) -> None:
    settings = [{"seed": str(entry.job.settings["seed"]), **_flat(entry.job.settings)} for entry in entries]
    keys = dict.fromkeys(key for flat in settings for key in flat)
    differing = [key for key in keys if len({flat.get(key) for flat in settings}) > 1]
    markup.table(
        (
            "Rank",
            "Job",
            "State",
            "Accuracy",
            "Test loss",
            "Training loss",
            *differing,
            "Best round",
            "Traffic",
        ),
        [
            (
                rank,
                markup.link(job.name, "", job=job.id[:8]),
                markup.pill(state),
                shown(best.test_accuracy if best else None, ".2%"),
                shown(best.test_loss if best else None, ".4g"),
                shown(best.train_loss if best else None, ".4g"),
                *(flat.get(key, ABSENT) for key in differing),
                _best_round(best) if best else ABSENT,
                format_size(live.registry.progress.traffic(job.id).moved),
            )
            for rank, ((job, state, best), flat) in enumerate(
                zip(entries[:_LISTED], settings, strict=False), start=1
            )
        ],
    )


def _best_round(best: RoundRow) -> str:
    return ", ".join(filter(None, [f"{best.number:,}", cover_text(best.scored_devices, best.scored_samples)]))
