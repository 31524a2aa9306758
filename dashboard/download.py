"""A job's model, for a visitor."""

import contextlib
import hashlib
import os
import re
import tempfile
from pathlib import Path

import streamlit as st

from coordinator.registry.tables import JobRow
from dashboard.live import Live
from potluck.client.http import Client, job_path
from potluck.errors import DamagedError
from potluck.job.flower_app import is_app


def model_bytes(live: Live, job: JobRow) -> bytes:
    """Only the coordinator can write an export, so while it is down this gives the bare weights."""
    if not live.heartbeat.running and (weights := _weights(live, job)):
        if hashlib.sha256(content := weights.read_bytes()).hexdigest() != weights.name:
            raise DamagedError(f'the model of "{job.name}" is damaged. `coordinator serve` says what to do.')
        return content
    client = Client.find(live.home.path, os.environ.get("POTLUCK_URL"), os.environ.get("POTLUCK_TOKEN"))
    with contextlib.closing(client), tempfile.TemporaryDirectory() as folder:
        client.download(
            job_path(job.id, "files" if is_app(job.settings) else "model"), path := Path(folder) / "model"
        )
        return path.read_bytes()


def _weights(live: Live, job: JobRow) -> Path | None:
    last = live.registry.rounds.checkpoint(job.id, job.committed)
    folders = live.home.blobs, live.home.bucket_copies
    paths = [folder / last.master for folder in folders] if last and last.master else []
    return next(filter(Path.exists, paths), None)


def _within_reach(live: Live, job: JobRow) -> bool:
    if not live.heartbeat.running:
        return _weights(live, job) is not None
    return "POTLUCK_URL" in os.environ or not os.environ.get("POTLUCK_DATABASE") or live.home.in_use


def download_button(live: Live, job: JobRow) -> None:
    app = is_app(job.settings)
    st.download_button(
        "Download files" if app else "Download model" if live.heartbeat.running else "Download weights",
        lambda: model_bytes(live, job),
        re.sub(r"[^\w-]+", "-", job.name) + (".tar" if app else ".safetensors"),
        "application/octet-stream",
        key="download",
        on_click="ignore",
        icon=":material/download:",
        disabled=not (job.committed and _within_reach(live, job)),
        width="stretch",
    )
