"""The owner's dashboard, as one application behind its gate."""

import importlib
from pathlib import Path

import streamlit as st
from starlette.routing import Route
from starlette.types import ASGIApp

from coordinator.dashboard_setup import Setup
from dashboard.download import download
from dashboard.gate import Gate


def application() -> ASGIApp:
    # Before the link is shown, so that the first visit does not wait for Altair and pandas.
    importlib.import_module("dashboard.views.job")
    pages = st.App(Path(__file__).with_name("app.py"), routes=[Route("/download", download)])
    return Gate(pages, Setup.current().password)
