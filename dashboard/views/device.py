"""One device's history."""

import streamlit as st

from coordinator.registry.devices import History
from coordinator.registry.tables import AssignmentRow
from coordinator.states import Outcome
from dashboard import charts, markup
from dashboard.live import Live, ago, live_page
from dashboard.markup import ABSENT, shown
from dashboard.timeline import outcome_of
from dashboard.views.fleet import hardware_of, period, temperature_of
from potluck.units import count, format_duration, format_size

_LISTED = 15
_TROUBLES = (Outcome.REJECTED, Outcome.DIVERGED, Outcome.FAILED, Outcome.DECLINED)


@live_page
def page(live: Live) -> None:
    registry = live.registry
    device = registry.devices.get(st.query_params.get("id", ""))
    if device is None:
        markup.notice("plain", "There is no such device. The Fleet page and `coordinator devices` list them.")
        return
    left, right = st.columns([3, 1], vertical_alignment="bottom")
    with left:
        software = f"{device.hardware.get('system', '')} · torch {device.hardware.get('torch', '')}"
        board = [device.hardware.get(key) for key in ("board", "jetpack", "powerMode")]
        software = " · ".join([*filter(None, board), software])
        markup.headline(
            device.name,
            live.device_state(device),
            f"{hardware_of(device)} · {software} · joined {ago(device.created_at)}",
        )
    with right:
        start, end = period(live)
    with st.empty():
        if reason := device.reason or live.heartbeat.resting.get(device.id):
            markup.notice("warn", f"This device is {live.device_state(device)}: {reason}")
    history = registry.devices.histories(live.now, device=device.id).get(device.id, History())
    markup.tiles(
        ("Accepted updates", f"{history.accepted:,}", count(history.samples, "sample")),
        ("Reliability", shown(history.completion_rate, ".0%"), f"{history.rejected:,} rejected"),
        ("Speed", shown(history.samples_per_second, ",.0f"), "samples a second"),
        ("Time online", format_duration(history.online_seconds), count(history.connections, "connection")),
        ("Temperature", temperature_of(live, device), ""),
    )
    with st.container(border=True):
        markup.title("Availability", "green while online")
        charts.strips(registry.churn.spans([device.id], start, end), {device.id: device.name}, start, end)
    _assignments("Rejections and failures", registry.progress.of_device(device.id, _LISTED, _TROUBLES))
    _assignments("Latest assignments", registry.progress.of_device(device.id, _LISTED))
    with st.container(border=True):
        markup.title("Latest connections")
        markup.table(
            ("Began", "Lasted", "Why it ended"),
            [
                (
                    ago(row.started_at),
                    format_duration(max(0, (row.ended_at or end) - row.started_at)),
                    markup.sentence(row.end_reason or ABSENT),
                )
                for row in registry.devices.connections(device.id, _LISTED)
            ],
        )


def _assignments(title: str, found: list[tuple[AssignmentRow, str]]) -> None:
    with st.container(border=True):
        markup.title(title, "" if found else "none")
        if found:
            markup.table(
                ("When", "Job", "Round", "Outcome", "Samples", "Training", "Sent", "Reason"),
                [
                    (
                        ago(row.issued_at),
                        markup.link(job, "", job=row.job_id[:8], round=row.round),
                        f"{row.round:,}",
                        markup.pill(outcome_of(row)),
                        *(
                            (
                                f"{row.trained:,}",
                                format_duration(row.train_seconds),
                                format_size(row.bytes_up),
                            )
                            if row.received_at
                            else [ABSENT] * 3
                        ),
                        markup.sentence(row.reason),
                    )
                    for row, job in found
                ],
            )
