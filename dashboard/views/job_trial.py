"""A box in which to try a job's model. The coordinator runs it."""

import html
import re
from typing import Any

import streamlit as st

from coordinator.registry.tables import JobRow
from dashboard import markup
from dashboard.live import Live
from potluck.client.http import Client, job_path
from potluck.errors import PotluckError

_FIELDS, _LIKELIEST, _VALUES = 40, 3, 24


def trial(live: Live, job: JobRow, best: bool) -> None:
    with st.container(border=True):
        st.html(markup.title("Try the model", f"of the {'best' if best else 'last'} round"))
        known, answered = f"inputs {job.id}", f"answer {job.id}"
        try:
            if known not in st.session_state:
                with live.setup.client() as client:
                    st.session_state[known] = client.get(job_path(job.id, "inputs"))
        except PotluckError as error:
            st.html(markup.notice("plain", f"Not here: {error}"))
            return
        with st.form(f"try {job.id}", border=False):
            sample = _typed(job, st.session_state[known])
            label = (
                "A photo or an array"
                if st.session_state[known]["kind"] == "arrays"
                else "A file of samples, in place of what is typed"
            )
            file = st.file_uploader(label, key=f"file {job.id}")
            asked = st.form_submit_button("Predict", type="primary")
        place = st.empty()
        if asked:
            place.html(markup.notice("busy", "Predicting…"))
            try:
                with live.setup.client() as client:
                    st.session_state[answered] = _ask(client, job, sample, file, best)
            except PotluckError as error:
                st.session_state[answered] = markup.notice("bad", f"No prediction: {error}")
        if answered in st.session_state:
            place.html(st.session_state[answered])


def _typed(job: JobRow, inputs: dict[str, Any]) -> str | dict[str, str]:
    """Empty where only a file will do."""
    columns = inputs["columns"] or []
    if inputs["kind"] in ("conversation", "documents") or (inputs["kind"] == "text" and len(columns) == 1):
        return st.text_area("Text", key=f"text {job.id}").strip()
    if inputs["kind"] not in ("text", "table") or len(columns) > _FIELDS:
        return ""
    row, places = {}, st.columns(min(4, len(columns)))
    for number, name in enumerate(columns):
        with places[number % len(places)]:
            st.html(f'<span class="faint">{markup.escaped(name)}</span>')  # a widget's label is Markdown
            key = f"cell-{number}-{job.id}"
            row[name] = st.text_input(f"Column {number + 1}", key=key, label_visibility="collapsed")
    return row if any(row.values()) else ""


def _ask(client: Client, job: JobRow, sample: str | dict[str, str], file: Any, best: bool) -> str:
    if not (sample or file):
        raise PotluckError("type something, or choose a file.")
    question: dict[str, Any] = {"samples": [sample]}
    if file:
        name = re.sub(r"[^\w. -]", "_", file.name)[-200:]
        question = {"file": {"name": name, "sha256": client.upload(iter([file.getvalue()]))}}
    answer = client.post(job_path(job.id, "predict"), best=best, **question)
    rows = [(one["sample"][:80], _in_words(one))[not file :] for one in answer["predictions"]]
    table = markup.table(("Sample", f"Round {answer['round']:,} says")[not file :], rows)
    return (markup.notice("warn", *answer["notices"]) if answer["notices"] else "") + table


def _in_words(prediction: dict[str, Any]) -> str:
    if chances := prediction.get("probabilities"):
        names = sorted(chances, key=lambda name: -(chances[name] or 0))
        names = names[: max(_LIKELIEST, len(prediction.get("labels", ())))]
        return ", ".join(f"{name} ({markup.share(chances[name])})" for name in names)
    if "text" in prediction:
        return markup.Markup(f'<div class="answer">{html.escape(prediction["text"])}</div>')
    return (
        f"error {_numbers(prediction['error'])}" if "error" in prediction else _numbers(prediction["value"])
    )


def _numbers(value: Any) -> str:
    if not isinstance(value, list):
        return markup.number(value, 6)
    return f"[{'; '.join(map(_numbers, value[:_VALUES]))}{'; …' * (len(value) > _VALUES)}]"
