"""Is it learning, and what is holding it up?"""

import itertools
import statistics
from urllib.parse import urlencode

import streamlit as st

from coordinator.cover import alike, cover_text
from coordinator.jobs.budget import spent
from coordinator.jobs.diagnosis import diagnosis
from coordinator.registry.tables import JobRow, RoundRow
from coordinator.states import JobCode, JobState
from dashboard import actions, controls, markup
from dashboard.download import stored_weights
from dashboard.live import Live, ago, job_options
from dashboard.markup import ABSENT, Markup
from dashboard.page import live_page, no_jobs, no_such_job
from dashboard.scoring import Metric, scores_of, shown_score
from dashboard.timeline import MOST_BARS, bars_of, draw_timeline
from dashboard.views.job_curves import learning
from dashboard.views.job_scores import scores
from dashboard.views.job_trial import trial
from potluck.job.flower_app import is_app
from potluck.privacy.accounting import shown_epsilon
from potluck.units import count, format_duration, format_number, format_size

_RECENT, _HELD_UP = 6, 3


@live_page
def page(live: Live) -> None:
    if not (jobs := live.registry.jobs.all()):
        no_jobs(live)
        return
    options = job_options(jobs)
    if (start := live.short_id(controls.asked("job") or jobs[-1].id)) not in options:
        no_such_job("")
        return
    left, right = st.columns([2, 1], vertical_alignment="bottom")
    with right:
        chosen = controls.menu("Job", "job", options, start, resets="round")
    # All below goes by this one reading of the job, so that the page tells of one moment.
    job = next(job for job in reversed(jobs) if job.id.startswith(chosen))
    left.html(
        markup.headline(job.name, live.job_state(job), f"{_kind(job)} · submitted {ago(job.created_at)}")
    )
    best, held_up = live.best_round(job), live.registry.progress.held_up(job, _HELD_UP)
    with st.container(horizontal=True):
        actions.for_job(live, job)
        _downloads(live, job, best)
    recent = live.registry.rounds.since(job.id, job.committed - _RECENT + 1)
    recent = [row for row in recent if row.number <= job.committed]
    scored = live.registry.progress.last_scored(job.id, job.committed, _RECENT)[::-1]
    _situation(live, job, best)
    _figures(live, job, recent, scored, best)
    with st.container():
        if recent:
            learning(live, job, best, held_up)
    _round(live, job, held_up)
    with st.container():
        if best and scored:
            scores(live, job, best, scored[-1])
    with st.container():
        if job.committed and live.reaches_api and "code" not in job.settings:
            trial(live, job, best is not None)


def _kind(job: JobRow) -> str:
    if is_app(job.settings):
        return "a Flower app"
    model = job.settings.get("code", {}).get("run") or job.settings["model"].get("name", "TorchScript")
    data = job.settings["data"]
    whose = "local data" if "local" in data else "served data" if data else "its own data"
    return f"{model} · {job.settings['strategy']['name']} · {whose}"


def _downloads(live: Live, job: JobRow, best: RoundRow | None) -> None:
    def button(label: str, usable: bool, **more: int) -> None:
        url = f"./download?{urlencode({'job': job.id, **more})}"
        st.link_button(label, url, icon=":material/download:", disabled=not usable)

    ready = live.reaches_api and job.committed > 0
    if is_app(job.settings):
        button("Download files", ready)
    elif not live.heartbeat.running:
        found = stored_weights(live, job)
        button("Download bare weights" + (f", round {found[0]:,}" if found else ""), bool(found))
    else:
        if best:
            button(f"Download best, round {best.number:,}", ready, best=1)
        button(f"Download last, round {job.committed:,}", ready)


def _situation(live: Live, job: JobRow, best: RoundRow | None) -> None:
    state, news = JobState(job.state), live.heartbeat.jobs.get(job.id, {})
    if not state.active:
        reason, news = job.reason or job.state, {}
    elif not live.heartbeat.running:
        reason = "waiting for the coordinator"
    elif news.get("committed") == job.committed and news["reason"]:
        reason = news["reason"]
    else:  # the coordinator's word is up to a second old
        ahead = (
            "recording the result" if job.committed >= job.target else f"round {job.committed + 1:,} is next"
        )
        reason, news = ahead, {**news, "code": ""}
    waits = state == JobState.PAUSED or (
        state.active and news.get("code") in (JobCode.WAITING, JobCode.APP_WAITING)
    )
    tone = "bad" if state == JobState.FAILED else "warn" if waits else "busy" if state.active else "plain"
    lines: list[str] = [reason[0].upper() + reason[1:], *news.get("left_out", [])[:3]]
    if verdict := diagnosis(job, best, live.registry):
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
    st.html(markup.notice(tone, *lines))


def _trend(name: str, series: list[tuple[int, float | None]]) -> str:
    """Of rounds and their values, the oldest first."""
    if len(series) < 2 or (first := series[0][1]) is None or (last := series[-1][1]) is None:
        return ""
    size = (
        f"{100 * abs(last - first):.2f} points" if name == "accuracy" else format_number(abs(last - first), 2)
    )
    change = "level" if last == first else f"{'▲' if last > first else '▼'} {size}"
    return f"{change} in {count(series[-1][0] - series[0][0], 'round')}"


def _score(metric: Metric, scored: list[RoundRow]) -> tuple[str, str, str]:
    latest = scored[-1]
    series = [(row.number, scores_of(row).get(metric.name)) for row in scored if alike(row, latest)]
    remarks = _trend(metric.name, series), cover_text(latest.scored_devices, latest.scored_samples)
    return f"Test {metric.name}", shown_score(metric.name, series[-1][1]), "; ".join(filter(None, remarks))


def _figures(
    live: Live, job: JobRow, recent: list[RoundRow], scored: list[RoundRow], best: RoundRow | None
) -> None:
    last = recent[-1] if recent else None
    figures = [
        ("Round", f"{job.committed:,} / {job.rounds:,}", markup.bar(job.committed / job.rounds)),
        _time_left(live, job, recent),
    ]
    if scored and best and (metric := Metric.of(job, best)):
        figures.append(_score(metric, scored))
        figures.append(("Best round", f"{best.number:,}", f"{metric.name} {metric.shown(metric.at(best))}"))
    trend = _trend("loss", [(row.number, row.train_loss) for row in recent])
    epsilon = spent(job, live.registry)
    if epsilon is None or (last and last.train_loss is not None):
        figures.append(("Training loss", markup.number(last.train_loss if last else None), trend))
    if epsilon is not None:
        limit = job.settings["privacy"].get("epsilon")
        of = f" / {limit:g}" if limit else ""
        figures.append(("Epsilon", f"{shown_epsilon(epsilon)}{of}", "the most that a device has spent"))
    short = ", fewer than min_devices" if last and last.short else ""
    online = f"in the last round{short}; {len(live.online):,} online"
    figures.append(("Devices", f"{last.devices:,}" if last else ABSENT, online))
    traffic, ratio = live.registry.progress.traffic(job.id), live.registry.progress.compression(job.id)
    parts = [f"{format_size(size)} {name}" for name, size in traffic._asdict().items() if size]
    saved = f"; {format_number(ratio, 3)}x compression" if ratio and ratio > 1.05 else ""
    figures.append(("Traffic", format_size(traffic.total), ", ".join(parts) + saved))
    st.html(markup.tiles(*figures))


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


def _round(live: Live, job: JobRow, held_up: list[RoundRow]) -> None:
    with st.container(border=True):
        left, right = st.columns([3, 1], vertical_alignment="bottom")
        with right, st.container(horizontal=True, vertical_alignment="bottom"):
            asked = controls.number(
                "Round", "round", job.committed + (job.state != JobState.FINISHED), placeholder="the latest"
            )
            st.button("Latest", on_click=controls.forget, args=("round",), disabled=not asked)
        number = asked or (job.committed + 1 if job.state == JobState.FAILED else max(1, job.committed))
        bars = bars_of(live.registry.progress.timeline(job.id, number), live.now)
        with left:
            some = (
                f"; of {len(bars):,}, those with trouble and the slowest are shown"
                if len(bars) > MOST_BARS
                else ""
            )
            st.html(markup.title(f"Round {number:,}", f"where each device's time went{some}"))
            links = [
                f"{markup.link(f'round {row.number:,}', '', job=job.id[:8], round=row.number)}"
                f" ({format_duration(row.seconds)})"
                for row in held_up
            ]
            if links:
                st.html(f'<div class="faint">Held up: {", ".join(links)}</div>')
        if bars:
            draw_timeline(bars)
        else:
            st.html(
                markup.notice(
                    "plain", "No device has been given work in this round. `coordinator invite` adds devices."
                )
            )
