"""Who has done the work."""

import streamlit as st

from dashboard import controls, markup
from dashboard.live import Live, job_options, live_page
from dashboard.views.fleet import NO_DEVICES, hardware_of

_LISTED = 100


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.{1 if seconds > 36_000 else 2 if seconds > 360 else 4}f}"


@live_page
def page(live: Live) -> None:
    devices, jobs = {device.id: device for device in live.registry.devices.all()}, live.registry.jobs.all()
    if not devices:
        markup.notice("plain", NO_DEVICES)
        return
    left, middle, right = st.columns([2, 1, 1], vertical_alignment="bottom")
    with left:
        markup.headline("Contributors", detail="Only accepted work counts.")
    with middle:
        words = controls.search("Find a device", "find")
    with right:
        chosen = controls.menu("Job", "job", {"": "All jobs", **job_options(jobs)})
    job = next((job.id for job in jobs if chosen and job.id.startswith(chosen)), None)
    histories = live.registry.devices.histories(live.now, job)
    credited = sorted(
        ((devices[id_], h) for id_, h in histories.items() if h.samples and id_ in devices),
        key=lambda pair: -pair[1].samples,
    )
    if not credited:
        markup.notice(
            "plain", "No update has been accepted yet. `coordinator status` says what a job waits for."
        )
        return
    samples = sum(history.samples for _, history in credited)
    markup.tiles(
        ("Contributors", f"{len(credited):,}", "devices"),
        ("Accepted samples", f"{samples:,}", "repeats included"),
        ("Compute hours", _hours(sum(history.train_seconds for _, history in credited)), "of training"),
        ("Updates", f"{sum(history.accepted for _, history in credited):,}", "accepted"),
    )
    rows = [
        (
            rank,
            markup.link(device.name, "device", id=device.id),
            f"{history.samples:,}",
            markup.bar(history.samples / credited[0][1].samples),
            f"{history.samples / samples:.1%}",
            _hours(history.train_seconds),
            f"{history.accepted:,}",
            hardware_of(device),
        )
        for rank, (device, history) in enumerate(credited, start=1)
        if words in device.name.casefold()
    ]
    with st.container(border=True):
        markup.title("By accepted samples", f"{min(len(rows), _LISTED):,} of {len(credited):,}")
        markup.table(
            ("Rank", "Device", "Samples", "", "Share", "Compute hours", "Updates", "Hardware"), rows[:_LISTED]
        )
