"""The devices, and how they come and go."""

from collections import Counter

import altair as alt
import pandas as pd
import streamlit as st

from coordinator.registry.devices import History
from coordinator.registry.tables import DeviceRow
from dashboard import charts, controls, markup
from dashboard.live import Live, ago, live_page
from dashboard.markup import ABSENT, shown
from potluck.units import format_duration, format_size

NO_DEVICES = "No device has joined yet. `coordinator invite` prints the line to send to a volunteer."
_LISTED, _STRIPS, _STEPS = 50, 20, 60
_SPANS = {"1h": ("Hour", 3600), "1d": ("Day", 86400), "7d": ("Week", 604800), "all": ("All", 10**10)}
_LENGTHS = {"< 1 min": 60, "1-10 min": 600, "10-60 min": 3600, "1-6 h": 21600, "6-24 h": 86400}
_ORDER = ("quarantined", "pending", "online", "resting", "offline", "left", "revoked")


def hardware_of(device: DeviceRow) -> str:
    accelerators = Counter(str(part.get("name", "")) for part in device.hardware.get("accelerators", []))
    names = ", ".join(f"{number} x {name}" if number > 1 else name for name, number in accelerators.items())
    return f"{names[:60]}, {format_size(device.hardware.get('memory', 0))}"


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
    if not devices:
        markup.notice("plain", NO_DEVICES)
        return
    left, right = st.columns([3, 1], vertical_alignment="bottom")
    with left:
        markup.headline("Fleet")
    with right:
        start, end = period(live)
    states, histories = Counter(map(live.device_state, devices)), live.registry.devices.histories(live.now)
    assigned, accepted = (
        sum(getattr(h, key) for h in histories.values()) for key in ("assignments", "accepted")
    )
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
            markup.sentence("`coordinator devices`" * bool(states["pending"])),
        ),
        ("Quarantined", f"{states['quarantined']:,}", "for bad updates" if states["quarantined"] else ""),
        (
            "Reliability",
            shown(accepted / assigned if assigned else None, ".1%"),
            "of assignments are completed",
        ),
    )
    _churn(live, start, end)
    with st.container(border=True):
        listed = _devices(live, devices, histories)
    if listed:
        with st.container(border=True):
            names = {device.id: device.name for device in listed[:_STRIPS]}
            markup.title(
                "Availability",
                "green while online" + f", for the first {_STRIPS} above" * (len(listed) > _STRIPS),
            )
            charts.strips(live.registry.churn.spans(list(names), start, end), names, start, end)


def _churn(live: Live, start: float, end: float) -> None:
    steps, width = live.registry.churn.steps(start, end, _STEPS), (end - start) / _STEPS
    first, second, third = st.columns(3)
    x, whole = charts.time_axis("time", start, end), alt.Axis(format=",d", tickMinStep=1, tickCount=4)
    with first, st.container(border=True):
        markup.title("Devices online")
        levels = [(1000 * s.start, 1000 * (s.start + width), s.online, 0) for s in steps]
        bars = alt.Chart(pd.DataFrame(levels, columns=["time", "until", "devices", "zero"])).mark_rect(
            color=charts.BLUE, stroke=charts.BLUE
        )
        y = alt.Y("devices:Q", title="devices", axis=whole)
        charts.draw(bars.encode(x, alt.X2("until:T"), y, alt.Y2("zero:Q"), tooltip=["devices:Q"]), 220)
    with second, st.container(border=True):
        markup.title("Joins and leaves", f"every {format_duration(width)}")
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
        markup.title("Connection lengths")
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

    left, middle, right = st.columns([2, 1, 1], vertical_alignment="bottom")
    with middle:
        words = controls.search("Find by name, hardware or state", "find")
    with right:
        orders = {
            "state": "State",
            "slowest": "Slowest",
            "unreliable": "Least reliable",
            "hottest": "Hottest",
        }
        order = controls.menu("Sort by", "sort", orders)

    def place(device: DeviceRow) -> tuple[bool, float, str]:
        value = {
            "state": _ORDER.index(live.device_state(device)),
            "slowest": history(device).samples_per_second,
            "unreliable": history(device).completion_rate,
            "hottest": -device.temperature if device.temperature and device.id in live.online else None,
        }[order]
        return value is None, value or 0, device.name.casefold()

    found = sorted(
        (d for d in devices if words in f"{d.name} {hardware_of(d)} {live.device_state(d)}".casefold()),
        key=place,
    )
    with left:
        markup.title("Devices", f"{min(len(found), _LISTED):,} of {len(devices):,}")
    markup.table(
        ("Name", "State", "Hardware", "Samples/s", "Temperature", "Reliability", "Rejected", "Last seen"),
        [
            (
                markup.link(device.name, "device", id=device.id),
                markup.pill(live.device_state(device)),
                hardware_of(device),
                shown(history(device).samples_per_second, ",.0f"),
                temperature_of(live, device),
                shown(history(device).completion_rate, ".0%"),
                f"{history(device).rejected:,}",
                "now" if device.id in live.online else ago(device.last_seen),
            )
            for device in found[:_LISTED]
        ],
    )
    return found
