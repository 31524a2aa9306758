"""One round's scores: the task's own, by class and by device."""

import math
from typing import Any

import streamlit as st

from coordinator.cover import cover_text, devices_score
from coordinator.registry.tables import AssignmentRow, JobRow, RoundRow
from coordinator.states import Outcome
from dashboard import controls, markup
from dashboard.live import Live
from dashboard.scoring import Metric, scores_of, shown_score
from potluck.job.flower_app import is_app

_CLASSES, _DEVICES, _COLUMNS = 20, 20, 6


def scores(live: Live, job: JobRow, best: RoundRow, latest: RoundRow) -> None:
    with st.container(border=True):
        left, right = st.columns([4, 1], vertical_alignment="bottom")
        with right:
            row = (
                best
                if controls.switch("Scores of", "of", {"best": "Best", "last": "Last"}, "best") == "best"
                else latest
            )
        cover = cover_text(row.scored_devices, row.scored_samples) or "on the coordinator's test set"
        left.html(markup.title(f"Scores of round {row.number:,}", cover))
        st.html(
            markup.tiles(*((name, shown_score(name, value), "") for name, value in scores_of(row).items()))
        )
        if classes := (row.details or {}).get("classes"):
            left, right = st.columns(2)
            with left:
                _by_class(classes)
            with right:
                if confusion := (row.details or {}).get("confusion"):
                    _confusion(list(classes), confusion)
        _by_device(live, job, row)


def _by_class(classes: dict[str, dict[str, Any]]) -> None:
    many = len(classes) > _CLASSES
    names = (
        sorted(classes, key=lambda name: (not classes[name]["samples"], classes[name]["f1"]))
        if many
        else list(classes)
    )
    rows = [
        (
            name,
            *(markup.share(classes[name][key], 1) for key in ("precision", "recall", "f1")),
            f"{classes[name]['samples']:,}",
        )
        for name in names[:_CLASSES]
    ]
    st.html(markup.title("By class", f"the weakest {_CLASSES} of {len(classes):,}" * many))
    st.html(markup.table(("Class", "Precision", "Recall", "F1", "Samples"), rows))


def _confusion(names: list[str], counts: list[list[int]]) -> None:
    def mistakes(place: int) -> int:
        return sum(counts[place]) + sum(row[place] for row in counts) - 2 * counts[place][place]

    kept = sorted(sorted(range(len(counts)), key=mistakes, reverse=True)[:_CLASSES])

    def cell(actual: int, predicted: int) -> str:
        depth = (counts[actual][predicted] / max(1, sum(counts[actual]))) ** 0.5
        colour = f"rgb({'76 128 240' if actual == predicted else '229 72 77'} / {0.7 * depth:.2f})"
        return f'<td style="background: {colour}">{f"{counts[actual][predicted]:,}" * bool(depth)}</td>'

    labels = {place: f"<th>{markup.escaped(names[place][:30])}</th>" for place in kept}
    body = "".join(f"<tr>{labels[row]}{''.join(cell(row, column) for column in kept)}</tr>" for row in kept)
    some = f"; the {_CLASSES} most confused of {len(counts):,}" * (len(counts) > _CLASSES)
    st.html(markup.title("Confusion matrix", f"true classes down, predicted across{some}"))
    head = f"<thead><tr><td></td>{''.join(labels.values())}</tr></thead>"
    st.html(f'<div class="sheet matrix"><table>{head}<tbody>{body}</tbody></table></div>')


def _by_device(live: Live, job: JobRow, row: RoundRow) -> None:
    """Devices score the model that they start from. Where they score none, their training loss stands in."""
    app, held_out = is_app(job.settings), bool(row.scored_devices)
    number = row.number + (held_out and devices_score(job.settings))
    found = {
        one.device_id: (
            one,
            name,
            _own_scores(one, job, row) if held_out else {"training loss": one.train_loss},
        )
        for one, name in live.registry.progress.timeline(job.id, number)
        if one.outcome == Outcome.ACCEPTED
        and (one.holdout_samples and (one.evaluate_only or not app) if held_out else not one.evaluate_only)
    }
    if not found or "privacy" in job.settings:  # then a device does not tell its own
        return
    metric = (held_out and Metric.of(job, row)) or Metric("training loss", -1)
    worst = sorted(
        found.values(), key=lambda entry: metric.sign * entry[2].get(metric.name, metric.sign * math.inf)
    )[:_DEVICES]
    names = list(dict.fromkeys([metric.name, *(name for *_, own in worst for name in own)]))[:_COLUMNS]
    rows = [
        (
            markup.link(name, "device", id=one.device_id),
            *(shown_score(key, own.get(key)) for key in names),
            f"{one.holdout_samples if held_out else one.trained:,}",
        )
        for one, name, own in worst
    ]
    detail = "each on its own held-out data" if held_out else "no device scored this round on data of its own"
    some = f"; the weakest {_DEVICES} of {len(found):,}" * (len(found) > _DEVICES)
    st.html(markup.title("By device", detail + some))
    st.html(markup.table(("Device", *names, "Samples"), rows))


def _own_scores(one: AssignmentRow, job: JobRow, row: RoundRow) -> dict[str, float]:
    """An owner's code gives all its scores by name."""
    usual = {"accuracy": one.holdout_accuracy} if row.test_accuracy is not None else {}
    usual = {} if "code" in job.settings else {**usual, "loss": one.holdout_loss}
    return {
        **usual,
        **{name: value for name, value in (one.holdout_metrics or {}).items() if value is not None},
    }
