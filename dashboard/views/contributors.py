"""Who has done the work."""

import streamlit as st

from dashboard import controls, markup
from dashboard.credit import HEADER, Credit
from dashboard.live import Live, job_options
from dashboard.page import live_page, no_such_job
from dashboard.views.fleet import NO_DEVICES, hardware_of

_LISTED = 100


@live_page
def page(live: Live) -> None:
    if not live.registry.devices.admissions():
        st.html(markup.notice("plain", NO_DEVICES))
        return
    jobs, start = live.registry.jobs.all(), (asked := controls.asked("job")) and live.short_id(asked)
    if asked and start not in job_options(jobs):
        no_such_job("contributors")
        return
    left, middle, right, last = st.columns([4, 3, 3, 2], vertical_alignment="bottom")
    left.html(markup.headline("Contributors", detail="Only accepted work counts."))
    with middle:
        words = controls.search("Find a device", "find", resets="page")
    with right:
        chosen = controls.menu("Job", "job", {"": "All jobs", **job_options(jobs)}, start, resets="page")
    credit = Credit(live, next((job.id for job in jobs if chosen and job.id.startswith(chosen)), None))
    found = [
        (rank, *pair) for rank, pair in enumerate(credit.ranked, start=1) if words in pair[0].name.casefold()
    ]
    with last:
        part, told = controls.paged(found, _LISTED)
    if not credit.ranked:
        st.html(
            markup.notice(
                "plain", "No update has been accepted yet. `coordinator status` says what a job waits for."
            )
        )
        return
    st.html(markup.tiles(*credit.figures()))
    rows = [
        (*credit.row(rank, markup.link(device.name, "device", id=device.id), history), hardware_of(device))
        for rank, device, history in found[part]
    ]
    with st.container(border=True):
        st.html(markup.title("By accepted samples", told))
        st.html(markup.table((*HEADER, "Hardware"), rows))
