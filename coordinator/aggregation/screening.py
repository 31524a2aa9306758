"""No update is trusted: each is checked on arrival, and against the others before they are summed."""

import math
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from coordinator.aggregation.update import Update
from potluck.codecs.delta import decode_delta
from potluck.errors import DivergedError, MalformedError
from potluck.models.layout import Layout
from protos.v1.device_pb2 import Report

_LARGEST_COUNT = 10**12
_NORM_LIMIT = 10.0
_BUFFER_LIMIT = 100.0
_CLAIM_LIMIT = 5000.0
# With fewer than three values there is no majority, so only a far wider gap is held against one.
_NO_MAJORITY = 20.0
_MOST_STEP_ALLOWANCE = 10.0


def check_report(report: Report, assigned: int | None, evaluate_only: bool) -> None:
    """`assigned` is the number of served samples, or None for local data."""
    score = report.holdout
    if not math.isfinite(report.train_loss + score.loss):
        raise DivergedError("its loss is not finite")
    if max(report.samples, report.trained, report.steps, score.samples) > _LARGEST_COUNT:
        raise MalformedError("it claims an impossible number of samples")
    times = (report.download_seconds, report.train_seconds)
    if not (all(0 <= time < 1e9 for time in times) and 0 <= score.accuracy <= 1 and 0 <= score.loss < 1e30):
        raise MalformedError("its report holds impossible figures")
    if evaluate_only:
        return
    if not (report.samples and 0 < report.steps <= report.trained and 0 < report.completed <= 1):
        raise MalformedError("it reports no training")
    if report.train_loss < 0:
        raise MalformedError("its loss is negative")
    if assigned is not None and report.samples != assigned:
        raise MalformedError(f"it claims {report.samples:,} samples, and {assigned:,} were assigned")


def measure(layout: Layout, path: Path, base_version: int) -> tuple[float, float]:
    """Decodes a whole update, and returns the norms of its parameters and of its buffers."""
    squares = {"parameter": 0.0, "buffer": 0.0}
    with path.open("rb") as file:
        for name, values in decode_delta(layout, file, base_version):
            norm = float(torch.linalg.vector_norm(values.float()))
            if not math.isfinite(norm):
                raise DivergedError(f"{name} is not finite")
            if name.endswith("running_var") and bool((values < 0).any()):
                raise MalformedError(f"{name} is negative")
            if values.is_floating_point():
                squares[layout.entries[name].role] += norm**2
    return math.sqrt(squares["parameter"]), math.sqrt(squares["buffer"])


def screen(updates: Sequence[Update], earlier_norm: float | None, local: bool) -> dict[int, str]:
    """The updates that are out of all proportion to the rest, each with the reason."""
    rejected: dict[int, str] = {}

    def reject(
        value: Callable[[Update], float], limit: float, what: str, earlier: float | None = None
    ) -> None:
        votes = [vote for vote in (*map(value, updates), earlier) if vote]
        for update in updates if votes else ():
            times = value(update) / statistics.median_low(votes)
            if times > limit * (1 if len(votes) >= 3 else _NO_MAJORITY):
                rejected.setdefault(update.assignment, f"{what} is {times:,.0f} times the usual")

    usual_steps = statistics.median_low(update.steps for update in updates)

    def paced_norm(update: Update) -> float:
        # More steps go further. The allowance is bounded, since the steps are only a claim.
        return update.norm / min(max(update.steps / usual_steps, 1.0), _MOST_STEP_ALLOWANCE)

    if local:
        reject(lambda update: update.samples, _CLAIM_LIMIT, "its count of samples")
    reject(paced_norm, _NORM_LIMIT, "its norm", earlier_norm)
    reject(lambda update: update.buffer_norm, _BUFFER_LIMIT, "the norm of its buffers")
    return rejected
