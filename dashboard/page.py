"""What is around every page of the owner's."""

import functools
import shlex
from collections.abc import Callable

import streamlit as st

from coordinator.first_job import FIRST_COMMAND
from dashboard import actions, controls, markup
from dashboard.gate import SIGN_OUT
from dashboard.live import Live, ago
from potluck.coordinator_home import CoordinatorHome
from potluck.errors import PotluckError

_REFRESH_SECONDS = 3
_NO_REGISTRY = (
    "This home has no registry. Start a coordinator with `coordinator serve`, "
    "or give the dashboard its `--database`."
)


def live_page(draw: Callable[[Live], None]) -> Callable[[], None]:
    @st.fragment(run_every=_REFRESH_SECONDS)
    @functools.wraps(draw)
    def refresh() -> None:
        # These are always there, so that the rest of the page keeps its place.
        banner, outcome = st.empty(), st.empty()
        try:
            if not (live := Live.read()):
                banner.html(markup.notice("plain", _NO_REGISTRY))
                return
            if not live.heartbeat.running:
                banner.html(_down(live.heartbeat.at))
            if told := actions.outcome():
                outcome.html(told)
            draw(live)
            controls.write_url()
            if live.setup.password:
                st.html(f'<div class="faint">{markup.link("Sign out", SIGN_OUT)}</div>')
        except (PotluckError, OSError) as error:
            banner.html(markup.notice("bad", f"The registry cannot be read: {error}"))

    @functools.wraps(draw)
    def page() -> None:
        controls.read_url()
        refresh()

    return page


def _down(last_seen: float) -> str:
    seen = f" It was last seen {ago(last_seen)}." if last_seen else ""
    return markup.notice(
        "bad",
        f"The coordinator is down.{seen} `coordinator serve` starts it. "
        "If it is running, it cannot use its storage: see `coordinator status`.",
    )


def no_jobs(live: Live) -> None:
    home = live.setup.home.path
    elsewhere = f" --home {shlex.quote(str(home))}" * (home != CoordinatorHome().path and not live.setup.url)
    command = markup.Markup(f"<code>{markup.escaped(FIRST_COMMAND + elsewhere)}</code>")
    st.html(markup.notice("plain", "There are no jobs yet. To try one on bundled data:", command))


def no_such_job(page: str) -> None:
    st.html(markup.notice("plain", "There is no such job.", markup.link("Start afresh", page)))
