"""The script that Streamlit runs for each visit."""

from pathlib import Path

import streamlit as st

from dashboard.views import compare, contributors, device, fleet, job

st.set_page_config(page_title="Potluck", page_icon=Path(__file__).with_name("icon.svg"), layout="wide")
st.logo(Path(__file__).with_name("icon.svg"))
st.html(Path(__file__).with_name("style.css"))
_PAGES = [
    st.Page(job.page, title="Job", default=True),
    st.Page(fleet.page, title="Fleet", url_path="fleet"),
    st.Page(compare.page, title="Compare", url_path="compare"),
    st.Page(contributors.page, title="Contributors", url_path="contributors"),
    st.Page(device.page, title="Device", url_path="device", visibility="hidden"),
]
st.navigation(_PAGES, position="top").run()
