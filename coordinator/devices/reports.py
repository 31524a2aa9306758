"""Checks what a device says of its work."""

import math
from typing import Any

from google.protobuf.message import DecodeError

from coordinator.driver.scores import device_columns
from potluck.errors import DivergedError, MalformedError
from potluck.job.recipe import AnyRecipe, CodeRecipe
from potluck.models.layout import Layout
from potluck.secure.figures import has_scores
from potluck.secure.vectors import Residues, form_from_wire
from protos.v1.device_pb2 import Report, SumForm

_LARGEST_COUNT = 10**12
_MOST_WIDE = 1_000_000  # values of a secure sum that take more than 64 bits, and so much time


def check_report(report: Report, recipe: AnyRecipe, assigned: int | None, evaluate_only: bool) -> None:
    """`assigned` is the number of served samples, where the coordinator knows it."""
    least = (
        -1e30 if isinstance(recipe, CodeRecipe) or recipe.own_methods else 0
    )  # an own loss may be negative
    score = report.holdout
    if not math.isfinite(report.train_loss + score.loss):
        raise DivergedError("its loss is not finite")
    if max(report.samples, report.trained, report.steps, score.samples) > _LARGEST_COUNT:
        raise MalformedError("it claims an impossible number of samples")
    if not report.epsilon >= 0:
        raise MalformedError("its report holds impossible figures")
    times = (report.download_seconds, report.train_seconds)
    if not (
        all(0 <= time < 1e9 for time in times) and 0 <= score.terms < 1e30 and least <= score.loss < 1e30
    ):
        raise MalformedError("its report holds impossible figures")
    if evaluate_only:
        return
    if not (report.samples and report.steps and report.trained and 0 < report.completed <= 1):
        raise MalformedError("it reports no training")
    if report.train_loss < least:
        raise MalformedError("its loss is negative")
    if isinstance(recipe, CodeRecipe):
        return
    if report.steps > report.trained:
        raise MalformedError("it reports no training")
    train = recipe.train
    planned = (
        train.epochs * report.samples if train.epochs else (train.local_steps or math.inf) * train.batch_size
    )
    if assigned is not None and report.trained > 1.5 * (planned + train.batch_size) + 1:
        raise MalformedError("it claims more training than was assigned")
    if assigned is not None and report.samples != assigned:
        raise MalformedError(f"it claims {report.samples:,} samples, and {assigned:,} were assigned")


def check_form(content: bytes, layout: Layout) -> bool:
    """Of what a device has ready for a secure sum. Gives whether that has scores."""
    try:
        form = form_from_wire(SumForm.FromString(content))
    except DecodeError:
        raise MalformedError("it is not ready for a secure sum") from None
    wide = sum(shape.length for shape in form.values() if shape.magnitude > 44)
    if wide > _MOST_WIDE or Residues.packed_size(form, 1) > 8 * (layout.snapshot_bytes + _MOST_WIDE):
        raise MalformedError("it is larger than the model")
    return has_scores(form)


def reply_columns(report: Report, recipe: AnyRecipe) -> dict[str, Any]:
    """Of a Flower app's reply, whose figures are only ever shown."""
    check_report(report, recipe, None, evaluate_only=True)
    if report.plain_bytes > _LARGEST_COUNT:
        raise MalformedError("its report holds impossible figures")
    scores = device_columns(recipe, report.holdout)
    return {
        **scores,
        **dict.fromkeys(("samples", "trained"), report.holdout.samples),
        **{key: getattr(report, key) for key in ("download_seconds", "train_seconds", "plain_bytes")},
        "train_loss": scores["holdout_metrics"].get("loss", 0.0),
    }
