"""`potluck.rounds`."""

from __future__ import annotations

import math
import operator
import os
import sys
import time
from typing import Any, Iterator, SupportsFloat

import numpy as np

from potluck.errors import Code, PotluckError
from potluck.own_code.inside import link
from potluck.own_code.inside.proximal import Proximal
from potluck.own_code.inside.tensors import Local, Modules, Tensors

_POLL_SECONDS = 0.2
_MOST_METRICS, _LONGEST_NAME = 30, 40


class Round:
    """One pass of a script's loop. `total` is the job's length in rounds."""

    def __init__(self, tensors: Tensors, order: dict[str, Any]) -> None:
        self.number: int = order["number"]
        self.total: int = order["total"]
        self.config: dict[str, Any] = order["config"]
        self._tensors, self._order, self._link = tensors, order, link.current
        self._as_it_came = tensors.samples()
        self._reported: dict[str, Any] | None = None
        self._scored: dict[str, float] = {}
        self._polls, self._polled_at, self._stop, self._shared = 0, time.monotonic(), False, False

    @property
    def should_stop(self) -> bool:
        """The round is closing, so report what has been done. This is cheap enough for every batch."""
        self._polls += 1
        due = not self._stop and time.monotonic() - self._polled_at > _POLL_SECONDS
        if due and self._link and self._link.process == os.getpid():
            self._stop = self._link.ask("poll", polls=self._polls)["stop"]
            self._polled_at = time.monotonic()
        return self._stop

    @property
    def share(self) -> float:
        """The part of served data that is this device's in this round. Of its own data, 1."""
        self._shared, shards = True, self._order["shards"]
        return len(shards) / self._order["shard_count"] if shards else 1.0

    def indices(self, length: int) -> list[int]:
        """This device's samples, out of so many: its share of served data, or else all."""
        if self.share == 1:
            return list(range(length))
        # NumPy promises that this generator's numbers never change, so every device deals alike.
        dealt = np.random.RandomState(self._order["job_seed"] % 2**32).permutation(length)
        edges = np.arange(self._order["shard_count"] + 1) * length // self._order["shard_count"]
        own = [int(row) for shard in self._order["shards"] for row in dealt[edges[shard] : edges[shard + 1]]]
        return sorted(own or [int(row) for row in dealt[edges[self._order["shards"][0]] :][:1]])

    def score(self, *, samples: int, **metrics: SupportsFloat) -> None:
        """Scores of the weights as they came, each a mean over so many samples."""
        if self._scored or self._reported or self._tensors.samples() != self._as_it_came:
            raise PotluckError(
                "round.score is for the weights as they came. Call it once, before the round's training.",
                Code.SCRIPT_SCORED_LATE,
            )
        if not 0 < len(metrics) <= _MOST_METRICS or max(map(len, metrics)) > _LONGEST_NAME:
            raise PotluckError(
                f"round.score takes 1 to {_MOST_METRICS} scores, such as accuracy=0.9, with names of up to "
                f"{_LONGEST_NAME} characters."
            )
        self._scored = {name: _number(name, value) for name, value in metrics.items()}
        if not 0 <= self._scored.get("accuracy", 0) <= 1:
            raise PotluckError("accuracy is a share, from 0 to 1. Divide a percentage by 100.")
        finite, size = (
            {n: value for n, value in self._scored.items() if math.isfinite(value)},
            _count(samples),
        )
        if self._link:
            self._link.load(self._tensors, self._link.ask("score", samples=size, metrics=finite))

    def report(self, *, samples: int, train_loss: SupportsFloat) -> None:
        """The size of the data that was trained on, which is this device's weight, and its mean loss."""
        self._reported = {"samples": _count(samples), "loss": _number("train_loss", train_loss)}

    def _ending(self) -> dict[str, Any]:
        if self._reported is None:
            raise PotluckError(
                f"round {self.number} ended with no report. Call round.report(samples=..., train_loss=...).",
                Code.SCRIPT_NO_REPORT,
            )
        self._tensors.check()
        return {**self._reported, "polls": self._polls, "stopped": self._stop, "took_share": self._shared}


def rounds(model: Modules, *, local: Local = (), alone: int = 1) -> Iterator[Round]:
    """Each round starts with the fleet's weights in `model`, and sends what the loop's body makes of them.

    `model` may be a dictionary of modules. `local` names what stays on each device: tensors or layers by
    name or pattern, or kinds of layer. Run by hand, there are `alone` rounds, and nothing is sent.
    """
    tensors = Tensors(model, local)
    if link.current is None:
        return _alone(tensors, alone)
    if link.current.used:
        raise PotluckError("potluck.rounds can be called once. Give it several modules as a dictionary.")
    link.current.used = True
    return _together(tensors, link.current)


def _alone(tensors: Tensors, total: int) -> Iterator[Round]:
    for number in range(1, 1 + total):
        yield (round_ := Round(tensors, {"number": number, "total": total, "config": {}, "shards": []}))
        figures = {**round_._scored, "train_loss": round_._ending()["loss"]}
        line = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
        print(f"round {number} of {total}, alone: {line}", file=sys.stderr)


def _together(tensors: Tensors, worker: link.Link) -> Iterator[Round]:
    order = worker.ask("model", tensors, outline=tensors.outline())
    while True:
        worker.load(tensors, order)
        link.seed_all(order["seed"])
        mu = order["proximal_mu"]
        proximal = Proximal(tensors.parameters(), mu) if mu else None
        yield (round_ := Round(tensors, order))
        ending = round_._ending()
        if proximal:
            proximal.end()
            proximal.require_step()
        order = worker.ask("report", tensors, **ending)


def _count(samples: Any) -> int:
    try:
        if 0 < operator.index(samples) <= 10**12:
            return operator.index(samples)
    except TypeError:
        pass
    raise PotluckError(f"samples must be a whole number above 0, and it is {samples!r}.")


def _number(name: str, value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise PotluckError(f"{name} must be one number, and it is a {type(value).__name__}.") from None
