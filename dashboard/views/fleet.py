"""The devices, and how they come and go."""

from collections import Counter
from typing import Any

import altair as alt
import pandas as pd
import streamlit as st

from coordinator.registry.devices import History
from coordinator.registry.tables import DeviceRow
from coordinator.states import Admission
from dashboard import actions, charts, controls, markup
from dashboard.live import Live, ago
from dashboard.markup import ABSENT
from dashboard.page import live_page
from potluck.transport.protocol import pairing_code
from potluck.units import format_duration, format_size

NO_DEVICES = "No device has joined yet. `coordinator invite` prints the line to send to a volunteer."
_LISTED, _WAITING, _STRIPS, _STEPS = 50, 5, 20, 60
_SPANS = {"1h": ("Hour", 3600), "1d": ("Day", 86400), "7d": ("Week", 604800), "all": ("All", 10**10)}
_LENGTHS = {"< 1 min": 60, "1-10 min": 600, "10-60 min": 3600, "1-6 h": 21600, "6-24 h": 86400}
_ORDER = ("quarantined", "pending", "online", "resting", "offline", "left", "revoked")


def _accelerator(part: dict[str, Any]) -> str:
    """Only a CUDA device's memory is known to be its own."""
    name = str(part.get("name", ""))[:60]
    own = part.get("id", "").startswith("cuda") and "memory" in part
    return f"{name} ({format_size(part['memory'])})" if own else name


def hardware_of(device: DeviceRow) -> str:
    accelerators = Counter(map(_accelerator, device.hardware.get("accelerators", [])))
    names = [f"{number} x {name}" if number > 1 else name for name, number in accelerators.items()]
    return f"{', '.join(names[:3])} · {format_size(device.hardware.get('memory', 0))} RAM"


def code_of(live: Live, device: DeviceRow) -> str:
    return pairing_code(bytes.fromhex(live.registry.metadata.pin() or ""), device.public_key)


def temperature_of(live: Live, device: DeviceRow) -> str:
    return (
        f"{device.temperature:.0f} °C"
        if device.temperature is not None and device.id in live.online
        else ABSENT
    )


def period(live: Live) -> tuple[float, float]:
    """The stretch of time that the visitor has chosen, but none of it before the first device."""
    seconds = _SPANS[
        controls.switch("Period", "period", {key: name for key, (name, _) in _SPANS.items()}, "1d")
    ][1]
    end = live.now
    return min(end - 10, max(end - seconds, live.registry.churn.first_connection() or 0)), end


@live_page
def page(live: Live) -> None:
    devices = live.registry.devices.all()
    left, middle, right = st.columns([6, 3, 1], vertical_alignment="bottom")
    left.html(markup.headline("Fleet"))
    with right:
        actions.invite(live)
    if not devices:
        st.html(markup.notice("plain", NO_DEVICES))
        return
    with middle:
        start, end = period(live)
    states, histories = Counter(map(live.device_state, devices)), live.registry.devices.histories(live.now)
    assigned = sum(history.assignments for history in histories.values())
    completed = sum(history.completed for history in histories.values())
    st.html(
        markup.tiles(
            (
                "Online",
                f"{states['online'] + states['resting']:,}",
                f"{states['resting']:,} of them resting" if states["resting"] else "",
            ),
            (
                "Offline",
                f"{states['offline']:,}",
                f"and {gone:,} gone for good" if (gone := states["left"] + states["revoked"]) else "",
            ),
            (
                "Awaiting approval",
                f"{states['pending']:,}",
                "not counted as online" * bool(states["pending"]),
            ),
            ("Quarantined", f"{states['quarantined']:,}", "for bad updates" if states["quarantined"] else ""),
            (
                "Reliability",
                markup.share(completed / assigned if assigned else None, 1),
                "of assignments are completed",
            ),
        )
    )
    with st.container():
        _waiting(live, devices)
    _churn(live, start, end)
    with st.container(border=True):
        listed = _devices(live, devices, histories)
    if listed:
        with st.container(border=True):
            names = {device.id: device.name for device in listed[:_STRIPS]}
            st.html(
                markup.title(
                    "Availability",
                    "green while online" + f", for the first {_STRIPS} above" * (len(listed) > _STRIPS),
                )
            )
            charts.strips(live.registry.churn.spans(list(names), start, end), names, start, end)


def _waiting(live: Live, devices: list[DeviceRow]) -> None:
    """Some of those that need the owner. The table has them all, at its top."""
    waiting = [d for d in devices if d.admission in (Admission.PENDING, Admission.QUARANTINED)]
    for device in waiting[:_WAITING]:
        with st.container(
            horizontal=True, vertical_alignment="center", border=True, key=f"waiting-{device.id}"
        ):
            name, code = markup.link(device.name, "device", id=device.id), code_of(live, device)
            detail = markup.sentence(device.reason or f"shows the code {code}")
            st.html(f'<div class="faint">{markup.pill(device.admission)} {name} {detail}</div>')
            actions.for_device(live, device, code)


def _churn(live: Live, start: float, end: float) -> None:
    steps, width = live.registry.churn.steps(start, end, _STEPS), (end - start) / _STEPS
    first, second, third = st.columns(3)
    x, whole = charts.time_axis("time", start, end), alt.Axis(format=",d", tickMinStep=1, tickCount=4)
    with first, st.container(border=True):
        st.html(markup.title("Devices online"))
        levels = [(1000 * s.start, 1000 * (s.start + width), s.online, 0) for s in steps]
        bars = alt.Chart(pd.DataFrame(levels, columns=["time", "until", "devices", "zero"])).mark_rect(
            color=charts.BLUE, stroke=charts.BLUE
        )
        y = alt.Y("devices:Q", title="devices", axis=whole)
        charts.draw(bars.encode(x, alt.X2("until:T"), y, alt.Y2("zero:Q"), tooltip=["devices:Q"]), 220)
    with second, st.container(border=True):
        st.html(markup.title("Joins and leaves", f"every {format_duration(width)}"))
        rows = [
            (1000 * s.start, 1000 * (s.start + width), kind, sign * number, number, 0)
            for s in steps
            for kind, sign, number in (("joins", 1, s.joins), ("leaves", -1, s.leaves))
        ]
        frame = pd.DataFrame(rows, columns=["time", "until", "kind", "change", "devices", "zero"])
        colour = alt.Color("kind:N", scale=alt.Scale(range=[charts.GREEN, charts.RED]))
        bars = (
            alt.Chart(frame)
            .mark_rect()
            .encode(x, alt.X2("until:T"), alt.Y("change:Q", title="devices", axis=whole), alt.Y2("zero:Q"))
        )
        charts.draw(bars.encode(colour, tooltip=["kind:N", "devices:Q"]), 220)
    with third, st.container(border=True):
        st.html(markup.title("Connection lengths"))
        numbers = live.registry.churn.lengths(start, end, list(_LENGTHS.values()))
        frame = pd.DataFrame({"length": [*_LENGTHS, "> 1 day"], "connections": numbers})
        shape = (
            alt.X("connections:Q", axis=whole),
            alt.Y("length:N", title=None, sort=None, axis=alt.Axis(labelOverlap=False)),
        )
        charts.draw(
            alt.Chart(frame).mark_bar(color=charts.BLUE).encode(*shape, tooltip=["connections:Q"]), 220
        )


def _devices(live: Live, devices: list[DeviceRow], histories: dict[str, History]) -> list[DeviceRow]:
    def history(device: DeviceRow) -> History:
        return histories.get(device.id, History())

    left, middle, right, last = st.columns([3, 4, 3, 2], vertical_alignment="bottom")
    with middle:
        words = controls.search("Find by name, id, hardware or state", "find", resets="page")
    with right:
        orders = {
            "state": "State",
            "slowest": "Slowest",
            "unreliable": "Least reliable",
            "hottest": "Hottest",
        }
        order = controls.menu("Sort by", "sort", orders, resets="page")

    def place(device: DeviceRow) -> tuple[bool, float, str]:
        value: float | None
        if order == "state":
            value = _ORDER.index(live.device_state(device))
        elif order == "hottest":
            value = -device.temperature if device.temperature and device.id in live.online else None
        else:
            value = (
                history(device).samples_per_second if order == "slowest" else history(device).completion_rate
            )
        return value is None, value or 0, device.name.casefold()

    def matches(device: DeviceRow) -> bool:
        described = f"{device.name} {hardware_of(device)} {live.device_state(device)}"
        return device.id.startswith(words) or words in described.casefold()

    found = sorted(filter(matches, devices) if words else devices, key=place)
    with last:
        part, told = controls.paged(found, _LISTED)
    left.html(markup.title("Devices", told))
    rows = [
        (
            markup.link(device.name, "device", id=device.id),
            markup.Markup(f"<code>{markup.escaped(device.id[:8])}</code>"),
            markup.pill(live.device_state(device)),
            hardware_of(device),
            markup.number(history(device).samples_per_second, 3),
            temperature_of(live, device),
            markup.share(history(device).completion_rate),
            f"{history(device).rejected:,}",
            "now" if device.id in live.online else ago(device.last_seen),
        )
        for device in found[part]
    ]
    header = (
        "Name",
        "Id",
        "State",
        "Hardware",
        "Samples/s",
        "Temperature",
        "Reliability",
        "Rejected",
        "Last seen",
    )
    st.html(markup.table(header, rows))
    return found[part]
