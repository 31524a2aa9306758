"""A job's model, for a visitor."""

import contextlib
import re
import tempfile
from pathlib import Path

import streamlit as st

from coordinator.registry.tables import JobRow
from dashboard.live import Live
from potluck.client.http import Client, job_path


def model_bytes(live: Live, job: JobRow) -> bytes:
    """Only the coordinator can write an export, so while it is down this gives the bare weights."""
    if not live.pulse.running:
        checkpoint = live.registry.rounds.checkpoint(job.id, job.committed)
        assert checkpoint and checkpoint.master
        return (live.home.blobs / checkpoint.master).read_bytes()
    with contextlib.closing(Client.find(live.home.path)) as client, tempfile.TemporaryDirectory() as folder:
        client.download(job_path(job.id, "model"), path := Path(folder) / "model")
        return path.read_bytes()


def download_button(live: Live, job: JobRow) -> None:
    st.download_button(
        "Download model" if live.pulse.running else "Download weights",
        lambda: model_bytes(live, job),
        re.sub(r"[^\w-]+", "-", job.name) + ".safetensors",
        "application/octet-stream",
        key="download",
        on_click="ignore",
        icon=":material/download:",
        disabled=not job.committed,
        width="stretch",
    )
