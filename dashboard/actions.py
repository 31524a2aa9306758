"""The owner's buttons. Each is one call to the coordinator's API."""

import time
from collections.abc import Callable
from typing import Any

import streamlit as st

from coordinator.registry.tables import DeviceRow, JobRow
from coordinator.states import Admission, JobState
from dashboard import controls, markup
from dashboard.live import Live
from potluck.client.http import job_path
from potluck.errors import PotluckError
from potluck.job.flower_app import is_app
from potluck.units import count, format_size, parse_duration

_TOLD_SECONDS = 15
_LIFETIMES = {"1h": "an hour", "1d": "a day", "7d": "a week", "30d": "30 days"}


def outcome() -> str:
    """Of the last click, for a while."""
    told, at = st.session_state.get("outcome", ("", 0.0))
    return str(told) if time.monotonic() - at < _TOLD_SECONDS else ""


def _post(live: Live, path: str, tell: Callable[[Any], str], **body: Any) -> None:
    try:
        with live.setup.client() as client:
            told = markup.notice("good", markup.escaped(tell(client.post(path, **body))))
    except (PotluckError, OSError) as error:
        told = markup.notice("bad", f"That failed: {error}")
    st.session_state["outcome"] = told, time.monotonic()


def _button(live: Live, label: str, path: str, tell: Callable[[Any], str], warning: str = "") -> None:
    """Its key is its path, so a click cannot land on what has since taken its place."""
    click: dict[str, Any] = {"key": path, "on_click": lambda: _post(live, path, tell)}
    if not warning:
        st.button(label, disabled=not live.reaches_api, **click)
        return
    with st.popover(label, disabled=not live.reaches_api, key=f"ask {path}"):
        st.html(markup.escaped(warning))
        st.button(f"Yes, {label.lower()}", type="primary", **click)


def for_job(live: Live, job: JobRow) -> None:
    state, name = JobState(job.state), f'"{job.name}"'

    def change(label: str, done: str, warning: str = "") -> None:
        _button(live, label, job_path(job.id, label.lower()), lambda _: f"You have {done} {name}.", warning)

    def deleted(reply: Any) -> str:
        controls.forget("job")
        controls.forget("round")
        return f"{name} is deleted, which frees {format_size(reply['freed_bytes'])}."

    if state.active:
        change("Pause", "paused")
    if state in (JobState.PAUSED, JobState.FAILED):
        change("Resume", "resumed")
    if not state.ended or (state == JobState.FAILED and is_app(job.settings)):
        change("Cancel", "cancelled", f"{name} ends for good. Its model stays.")
    warning = f"{name} and its models are removed for good. Volunteers keep their credit."
    _button(live, "Delete", job_path(job.id, "delete"), deleted, warning)


def for_device(live: Live, device: DeviceRow, code: str) -> None:
    path, name = f"devices/{device.id}", f'"{device.name}"'
    if device.admission != Admission.APPROVED:
        label = "Release" if device.admission == Admission.QUARANTINED else "Approve"
        warning = f"Only if the volunteer's screen shows {code}." * (device.admission == Admission.PENDING)
        _button(live, label, f"{path}/approve", lambda _: f"{name} may take part.", warning)
    if device.admission not in (Admission.REVOKED, Admission.LEFT):
        warning = f"{name} is cut off, until you approve it again."
        _button(live, "Revoke", f"{path}/revoke", lambda _: f"{name} is revoked.", warning)


def invite(live: Live) -> None:
    with st.popover("Invite", disabled=not live.reaches_api, key="invite", width="stretch"):
        uses = st.number_input("Devices", 1, 1_000_000, key="invite uses")
        lifetime = st.selectbox("Valid for", _LIFETIMES, 2, _LIFETIMES.__getitem__, "invite lifetime")
        if st.button("Make the invite", type="primary"):

            def made(reply: Any) -> str:
                terms = f"It admits {count(uses, 'device')} within {_LIFETIMES[lifetime]}."
                st.session_state["invited"] = reply, terms
                return "The invite is made."

            _post(live, "invites", made, uses=uses, expires=parse_duration(lifetime))
        if "invited" in st.session_state:
            reply, terms = st.session_state["invited"]
            st.html(f"Send this line privately. {terms}")
            st.code(reply["command"], None, wrap_lines=True)
            if reply["warning"]:
                st.html(markup.notice("warn", markup.with_code(reply["warning"])))
