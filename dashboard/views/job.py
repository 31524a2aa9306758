"""Is it learning, and what is holding it up?"""

import itertools
import statistics

import streamlit as st

from coordinator.cover import alike, cover_text, devices_score
from coordinator.jobs.diagnosis import diagnosis
from coordinator.jobs.grid import shown_keys
from coordinator.registry.progress import Point
from coordinator.registry.tables import JobRow, RoundRow
from coordinator.states import JobCode, JobState
from dashboard import charts, controls, markup
from dashboard.download import download_button
from dashboard.live import Live, ago, job_options, live_page
from dashboard.markup import ABSENT, Markup, shown
from dashboard.timeline import MOST_BARS, bars_of, draw_timeline
from potluck.job.flower_app import is_app
from potluck.units import count, format_duration, format_size

_RECENT = 6


@live_page
def page(live: Live) -> None:
    jobs = live.registry.jobs.all()
    if not jobs:
        markup.notice("plain", "There are no jobs yet. Start one with `coordinator submit job.toml`.")
        return
    if (asked := st.query_params.get("job")) and asked[:8] not in job_options(jobs):
        markup.notice("plain", "There is no such job.", markup.link("Show the newest", ""))
        return
    left, middle, right = st.columns([5, 3, 2], vertical_alignment="bottom")
    with middle:
        chosen = controls.menu("Job", "job", job_options(jobs), forget="round", pinned=True)
    job = next(job for job in reversed(jobs) if job.id.startswith(chosen))
    with left:
        model = job.settings.get("code", {}).get("run") or job.settings["model"].get("name", "TorchScript")
        strategy = job.settings["strategy"]["name"]
        data = (
            "local data"
            if "local" in job.settings["data"]
            else "served data"
            if job.settings["data"]
            else "its own data"
        )
        kind = "a Flower app" if is_app(job.settings) else f"{model} · {strategy} · {data}"
        markup.headline(job.name, live.job_state(job), f"{kind} · submitted {ago(job.created_at)}")
    with right:
        download_button(live, job)
    recent = live.registry.rounds.since(job.id, job.committed - _RECENT + 1)
    _situation(live, job)
    _figures(live, job, recent)
    if recent:
        _learning(live, job)
    _round(live, job)


def _situation(live: Live, job: JobRow) -> None:
    state, news = JobState(job.state), live.heartbeat.jobs.get(job.id, {})
    reason = (
        (news.get("reason") if state.active else job.reason) or job.reason or "waiting for the coordinator"
    )
    waits = state == JobState.PAUSED or (
        state.active and news.get("code") in (JobCode.WAITING, JobCode.APP_WAITING)
    )
    tone = "bad" if state == JobState.FAILED else "warn" if waits else "busy" if state.active else "plain"
    lines: list[str] = [reason[0].upper() + reason[1:], *news.get("left_out", [])[:3]]
    if verdict := diagnosis(job, live.registry.rounds.best(job.id), live.registry):
        tone, lines = "warn", [*lines, f"{verdict[0].upper()}{verdict[1:]}."]
    bars = bars_of(live.registry.progress.timeline(job.id, job.committed), live.now)
    done = [bar for bar in bars if len(bar.phases) > 1]
    if state.active and len(done) > 1:
        slowest, usual = done[0], format_duration(statistics.median(bar.end for bar in done))
        who = markup.link(slowest.name, "device", id=slowest.device)
        lines.append(
            Markup(
                f"Slowest in round {job.committed:,}: {who}, with {slowest.summary}. "
                f"The median device took {usual}."
            )
        )
    markup.notice(tone, *lines)


def _trend(rounds: list[RoundRow], key: str) -> str:
    """Of rounds that are given oldest first."""
    if len(rounds) < 2 or None in (first := getattr(rounds[0], key), last := getattr(rounds[-1], key)):
        return ""
    size = f"{100 * abs(last - first):.2f} points" if key == "test_accuracy" else f"{abs(last - first):.2g}"
    change = "level" if last == first else f"{'▲' if last > first else '▼'} {size}"
    return f"{change} in {count(rounds[-1].number - rounds[0].number, 'round')}"


def _remark(scored: list[RoundRow], key: str) -> str:
    latest = scored[-1]
    trend = _trend([row for row in scored if alike(row, latest)], key)
    return "; ".join(filter(None, [trend, cover_text(latest.scored_devices, latest.scored_samples)]))


def _figures(live: Live, job: JobRow, recent: list[RoundRow]) -> None:
    scored, last = live.registry.progress.last_scored(job.id, _RECENT)[::-1], recent[-1] if recent else None
    figures = [
        ("Round", f"{job.committed:,} / {job.rounds:,}", markup.bar(job.committed / job.rounds)),
        _time_left(live, job, recent),
    ]
    if scored and scored[-1].test_accuracy is not None:
        figures.append(("Test accuracy", f"{scored[-1].test_accuracy:.2%}", _remark(scored, "test_accuracy")))
    elif scored:
        figures.append(("Test loss", shown(scored[-1].test_loss, ".4g"), _remark(scored, "test_loss")))
    for name, value in list((scored[-1].metrics or {}).items() if scored else ())[:4]:
        figures.append((name, f"{value:.4g}", f"in round {scored[-1].number:,}"))
    figures.append(
        ("Training loss", shown(last.train_loss if last else None, ".4g"), _trend(recent, "train_loss"))
    )
    short = ", fewer than min_devices" if last and last.short else ""
    figures.append(
        (
            "Devices",
            f"{last.devices:,}" if last else ABSENT,
            f"in the last round{short}; {len(live.online):,} online",
        )
    )
    moved, plain = live.registry.progress.traffic(job.id)
    remark = f"{format_size(moved)} moved, {plain / moved:.3g}x less" if plain > 1.01 * moved > 0 else ""
    figures.append(("Saved by compression", format_size(max(0, plain - moved)), remark))
    markup.tiles(*figures)


def _time_left(live: Live, job: JobRow, recent: list[RoundRow]) -> tuple[str, str, str]:
    if not recent:
        return "Time left", ABSENT, "known after a round"
    # From commit to commit, which includes the turns of other jobs, and `every`.
    gaps = [later.committed_at - earlier.committed_at for earlier, later in itertools.pairwise(recent)]
    pace = statistics.median_low(gaps or [recent[0].seconds])
    going = JobState(job.state).active and live.heartbeat.running
    if going and live.now - recent[-1].committed_at > max(60, 5 * pace):
        return "Time left", ABSENT, f"the last round was {ago(recent[-1].committed_at)}"
    left = format_duration(pace * max(0, job.target - job.committed)) if going else ABSENT
    return "Time left", left, f"{format_duration(pace)} a round"


def _learning(live: Live, job: JobRow) -> None:
    curve = live.registry.progress.curve(job)
    axis, points = charts.Axis([curve]), {point.round: point for point in curve}
    scored = any(point.test_accuracy is not None for point in curve)
    held_out = scored and devices_score(job.settings)
    spread = live.registry.progress.spread(job.id, [*points, *(number + 1 for number in points if held_out)])
    smoothed = f"; each point is the mean of {curve[0].round} rounds" if curve[0].round > 1 else ""
    marks = [
        (point, f"From round {change.round}: {shown_keys(change.keys)}")
        for change in live.registry.jobs.changes(job.id)
        if (point := next((p for p in curve if p.round >= change.round), None))
    ]
    columns = st.columns(2 if scored else 1)
    with columns[-1], st.container(border=True):
        markup.title("Loss", f"the band spans the devices{smoothed}")
        lines: dict[str, list[tuple[Point, float | None]]] = {
            "training": [(p, p.train_loss) for p in curve],
            "test": [(p, p.test_loss) for p in curve],
        }
        band = [(points[s.round], s.lowest_loss, s.highest_loss) for s in spread if s.round in points]
        band = [entry for entry in band if entry[0].train_loss is not None]
        drawn = {name: line for name, line in lines.items() if any(value is not None for _, value in line)}
        charts.curves(axis, drawn, [charts.BLUE, charts.ORANGE], "loss", band, marks)
    if scored:
        with columns[0], st.container(border=True):
            best = live.registry.rounds.best(job.id)
            detail = f"best {shown(best.test_accuracy, '.2%')}, in round {best.number:,}" if best else ""
            markup.title("Accuracy", detail + "; the band spans the devices" * held_out)
            band = [
                (points[s.round - 1], s.lowest_accuracy, s.highest_accuracy)
                for s in spread
                if s.round - 1 in points and s.lowest_accuracy is not None and s.highest_accuracy is not None
            ]
            charts.curves(
                axis,
                {"test": [(p, p.test_accuracy) for p in curve]},
                [charts.ORANGE],
                "accuracy",
                band,
                marks,
            )


def _round(live: Live, job: JobRow) -> None:
    with st.container(border=True):
        left, right = st.columns([4, 1], vertical_alignment="bottom")
        with right:
            asked = controls.number(
                "Round", "round", job.committed + (job.state != JobState.FINISHED), "the latest"
            )
        number = asked or (job.committed + 1 if job.state == JobState.FAILED else max(1, job.committed))
        bars = bars_of(live.registry.progress.timeline(job.id, number), live.now)
        with left:
            some = (
                f"; of {len(bars):,}, those with trouble and the slowest are shown"
                if len(bars) > MOST_BARS
                else ""
            )
            markup.title(f"Round {number:,}", f"where each device's time went{some}")
        if bars:
            draw_timeline(bars)
        else:
            markup.notice(
                "plain", "No device has been given work in this round. `coordinator invite` adds devices."
            )
