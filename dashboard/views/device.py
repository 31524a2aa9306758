"""One device's history."""

import contextlib

import streamlit as st

from coordinator.registry.devices import History
from coordinator.registry.ephemeral import GONE
from coordinator.registry.tables import AssignmentRow, DeviceRow
from coordinator.states import Admission, Outcome
from dashboard import actions, charts, controls, markup
from dashboard.live import Live, ago
from dashboard.markup import ABSENT
from dashboard.page import live_page
from dashboard.timeline import outcome_of
from dashboard.views.fleet import code_of, hardware_of, period, temperature_of
from potluck.errors import PotluckError
from potluck.units import count, format_duration, format_size

_LISTED = 15
_TROUBLES = (Outcome.REJECTED, Outcome.DIVERGED, Outcome.FAILED, Outcome.DECLINED)


@live_page
def page(live: Live) -> None:
    registry = live.registry
    found = (
        registry.devices.starting_with(start_of_id, 2)
        if (start_of_id := controls.asked("id").lower())
        else []
    )
    if len(found) != 1:
        problem = "Several devices have an id that starts so." if found else "There is no such device."
        st.html(markup.notice("plain", f"{problem} The Fleet page and `coordinator devices` list them."))
        return
    device = found[0]
    left, right = st.columns([3, 1], vertical_alignment="bottom")
    with left:
        software = f"{device.hardware.get('system', '')} · torch {device.hardware.get('torch', '')}"
        board = [device.hardware.get(key) for key in ("board", "jetpack", "powerMode")]
        software = " · ".join([*filter(None, board), software])
        st.html(
            markup.headline(
                device.name,
                live.device_state(device),
                f"{device.id[:8]} · {hardware_of(device)} · {software} · joined {ago(device.created_at)}",
            )
        )
    with right:
        start, end = period(live)
    with st.container(horizontal=True, vertical_alignment="center"):
        if lines := _standing(live, device):
            st.html(markup.notice("warn", *lines))
        if device.id != GONE:
            actions.for_device(live, device, code_of(live, device))
    history = registry.devices.histories(live.now, device=device.id).get(device.id, History())
    st.html(
        markup.tiles(
            ("Accepted updates", f"{history.accepted:,}", count(history.samples, "sample")),
            ("Scoring passes", f"{history.scored:,}", "with no training"),
            ("Reliability", markup.share(history.completion_rate), f"{history.rejected:,} rejected"),
            ("Speed", markup.number(history.samples_per_second, 3), "samples a second"),
            (
                "Time online",
                format_duration(history.online_seconds),
                count(history.connections, "connection"),
            ),
            ("Temperature", temperature_of(live, device), ""),
        )
    )
    with st.container(border=True):
        st.html(markup.title("Availability", "green while online"))
        charts.strips(registry.churn.spans([device.id], start, end), {device.id: device.name}, start, end)
    _assignments("Rejections and failures", registry.progress.of_device(device.id, _LISTED, _TROUBLES))
    _assignments("Latest assignments", registry.progress.of_device(device.id, _LISTED))
    with st.container(border=True):
        st.html(markup.title("Latest connections"))
        rows = registry.devices.connections(device.id, _LISTED)
        cells = [
            (ago(r.started_at), format_duration(max(0, (r.ended_at or end) - r.started_at))) for r in rows
        ]
        st.html(markup.table(("Began", "Lasted"), cells, [row.end_reason or "" for row in rows]))


def _standing(live: Live, device: DeviceRow) -> list[str]:
    """Why it does no work, and what the owner can do about that."""
    if device.admission == Admission.PENDING:
        return [
            f"This device asks to join. Approve it if the volunteer's screen shows {code_of(live, device)}."
        ]
    if reason := device.reason or live.heartbeat.resting.get(device.id):
        advice = ["Have the volunteer run `edge-agent doctor`, and then release it."]
        return [
            f"This device is {live.device_state(device)}: {reason}",
            *advice * (device.admission == Admission.QUARANTINED),
        ]
    with contextlib.suppress(PotluckError):
        if device.id in live.online and live.reaches_api:
            with live.setup.client() as client:
                obstacles = client.get(f"devices/{device.id}/obstacles")
            return [
                f'It is left out of "{one["job_name"]}", since it is {one["reason"]}.' for one in obstacles
            ]
    return []


def _assignments(title: str, found: list[tuple[AssignmentRow, str]]) -> None:
    rows = [
        (
            ago(row.issued_at),
            markup.link(job, "", job=row.job_id[:8], round=max(1, row.round)),
            f"{row.round:,}",
            markup.pill(outcome_of(row)),
            "training" if not row.evaluate_only else "scoring" if row.round else "the first model",
            f"{row.holdout_samples if row.evaluate_only else row.trained:,}" if row.received_at else ABSENT,
            format_duration(row.train_seconds) if row.received_at else ABSENT,
            format_size(row.bytes_up) if row.received_at else ABSENT,
        )
        for row, job in found
    ]
    with st.container(border=True):
        st.html(markup.title(title, "" if found else "none"))
        if found:
            header = ("When", "Job", "Round", "Outcome", "Work", "Samples", "Time", "Sent")
            st.html(markup.table(header, rows, [row.reason for row, _ in found]))
