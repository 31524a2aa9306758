"""The page that anyone may see: progress and credit.

It is plain HTML, made once for all its viewers, in a process that has no other route and no owner's token.
"""

import asyncio
import html
import re
import time
from typing import NamedTuple

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from coordinator.registry.tables import DeviceRow, JobRow
from coordinator.states import Admission, JobState
from dashboard import markup
from dashboard.credit import HEADER, Credit
from dashboard.gate import HEALTH
from dashboard.live import Live
from dashboard.scoring import Metric
from potluck.errors import PotluckError

_FRESH_SECONDS, _RELOAD_SECONDS = 5, 20
_IDLE_SHARE = 30  # it rests this many times as long as the page took to make
_JOBS, _LISTED = 10, 100
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'",
    "Cache-Control": f"max-age={_FRESH_SECONDS}",
}
_NUMERIC_ADDRESS = re.compile(r"\d{1,3}(?:[.-]\d{1,3}){3}|[\da-fA-F]*(?::[\da-fA-F]*){2,}")
_DOMAIN = re.compile(r"(?<=[\w\]])(?:[.@][\w-]+)*\.(?:[a-z]{2,}|[A-Z]{2,})\b")
_SEARCH = '<form><label>Find your device <input name="find" value="{}"></label> <button>Find</button></form>'


class _Made(NamedTuple):
    top: str
    rows: list[tuple[str, tuple[str, ...]]]  # each with the name to find it by

    def page(self, wanted: str) -> str:
        rows = [row for name, row in self.rows if wanted.casefold() in name]
        listed = markup.title("Credit", f"{min(len(rows), _LISTED):,} of {len(self.rows):,} devices")
        listed += _SEARCH.format(html.escape(wanted)) + markup.table(HEADER, rows[:_LISTED])
        reload = f'<meta http-equiv="refresh" content="{_RELOAD_SECONDS}">'
        return markup.document(self.top + listed * bool(self.rows), reload)


def application() -> Starlette:
    made, usual, due, turn = _Made("", []), "", 0.0, asyncio.Lock()

    async def page(request: Request) -> Response:
        nonlocal made, usual, due
        async with turn:
            if (started := time.monotonic()) >= due:
                made = await asyncio.to_thread(_make)
                usual = made.page("")
                due = time.monotonic() + max(_FRESH_SECONDS, _IDLE_SHARE * (time.monotonic() - started))
        wanted = request.query_params.get("find", "").strip()[:100]
        return HTMLResponse(made.page(wanted) if wanted else usual, headers=_HEADERS)

    return Starlette(routes=[Route("/", page), Route(HEALTH, PlainTextResponse("ok"))])


def _make() -> _Made:
    try:
        if live := Live.read():
            credit = Credit(live, None)
            rows = [
                ((name := display_name(device)).casefold(), credit.row(rank, name, history))
                for rank, (device, history) in enumerate(credit.ranked, start=1)
            ]
            online = ("Online now", f"{len(live.online):,}", "devices")
            top = markup.headline(
                "Potluck", detail="" if live.heartbeat.running else "It is not running now."
            )
            return _Made(top + markup.tiles(online, *credit.figures()) + _jobs(live), rows)
    except (PotluckError, OSError):
        pass  # its cause is for the owner, whose dashboard gives it
    return _Made(markup.headline("Potluck", detail="There is nothing to show just now."), [])


def display_name(device: DeviceRow) -> str:
    """By default a device goes by its host name, which may be its address."""
    if device.admission == Admission.REVOKED:
        return "a former member"
    name = markup.private(_NUMERIC_ADDRESS.sub("[hidden]", device.name))
    return _DOMAIN.sub("", name)


def _jobs(live: Live) -> str:
    jobs = sorted(live.registry.jobs.all(), key=lambda job: (JobState(job.state).ended, -job.created_at))[
        :_JOBS
    ]
    rows = [
        (
            job.name,
            markup.pill(live.job_state(job)),
            f"{job.committed:,} / {job.rounds:,}",
            *_progress(live, job),
        )
        for job in jobs
    ]
    return (
        markup.title("Jobs") + markup.table(("Job", "State", "Round", "Best score", "", ""), rows)
        if rows
        else ""
    )


def _progress(live: Live, job: JobRow) -> tuple[str, str, str]:
    bar = markup.bar(job.committed / job.rounds)
    if not ((best := live.best_round(job)) and (metric := Metric.of(job, best))):
        return markup.ABSENT, "", bar
    # An owner's code names its own scores, perhaps after a class.
    name = metric.name if metric.is_ours else "score"
    values = [v for point in live.registry.progress.curve(job, 60) if (v := metric.at(point)) is not None]
    return f"{name} {metric.shown(metric.at(best))}", markup.sparkline(values), bar
