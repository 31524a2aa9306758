"""Checks what a device says of its work."""

import math

from potluck.errors import DivergedError, MalformedError
from potluck.job.spec import Training
from protos.v1.device_pb2 import Report

_LARGEST_COUNT = 10**12


def check_report(
    report: Report, train: Training, assigned: int | None, evaluate_only: bool, own_loss: bool = False
) -> None:
    """`assigned` is the number of served samples, or None for local data. An own loss may be negative."""
    least = -1e30 if own_loss else 0
    score = report.holdout
    if not math.isfinite(report.train_loss + score.loss):
        raise DivergedError("its loss is not finite")
    if max(report.samples, report.trained, report.steps, score.samples) > _LARGEST_COUNT:
        raise MalformedError("it claims an impossible number of samples")
    times = (report.download_seconds, report.train_seconds)
    if not (
        all(0 <= time < 1e9 for time in times) and 0 <= score.terms < 1e30 and least <= score.loss < 1e30
    ):
        raise MalformedError("its report holds impossible figures")
    if evaluate_only:
        return
    if not (report.samples and 0 < report.steps <= report.trained and 0 < report.completed <= 1):
        raise MalformedError("it reports no training")
    planned = (
        train.epochs * report.samples if train.epochs else (train.local_steps or math.inf) * train.batch_size
    )
    if assigned is not None and report.trained > 1.5 * (planned + train.batch_size) + 1:
        raise MalformedError("it claims more training than was assigned")
    if report.train_loss < least:
        raise MalformedError("its loss is negative")
    if assigned is not None and report.samples != assigned:
        raise MalformedError(f"it claims {report.samples:,} samples, and {assigned:,} were assigned")
