"""Checks each update by itself, as it arrives."""

import math
from collections.abc import Iterable
from pathlib import Path

import torch

from potluck.codecs.delta import Change, read_delta
from potluck.errors import DivergedError, MalformedError
from potluck.job.spec import Training
from potluck.models.layout import Layout
from protos.v1.device_pb2 import Report

_LARGEST_COUNT = 10**12
_LARGEST_NORM = 1.8e19  # its square is the end of float32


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


def measure(layout: Layout, path: Path, base_version: int) -> tuple[float, float]:
    """Decodes a whole update, and returns the norms of its parameters and of its buffers."""
    with path.open("rb") as file:
        return norms(layout, read_delta(layout, file, base_version))


def norms(layout: Layout, tensors: Iterable[tuple[str, Change]]) -> tuple[float, float]:
    squares = {"parameter": 0.0, "buffer": 0.0}
    for name, values in tensors:
        entry = layout.entries[name]
        if entry.unbounded or entry.role == "frozen":
            continue
        norm = float(values.float().norm()) if isinstance(values, torch.Tensor) else values.norm()
        if not norm < _LARGEST_NORM:
            raise DivergedError(f"{name} is not finite")
        if name.endswith("running_var") and isinstance(values, torch.Tensor) and bool((values < 0).any()):
            raise MalformedError(f"{name} is negative")
        if entry.dtype.is_floating_point:
            squares[entry.role] += norm**2
    return math.sqrt(squares["parameter"]), math.sqrt(squares["buffer"])
