"""The next master model, as a Flower strategy makes it from the present one and a round's updates."""

import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from flwr.serverapp.strategy import Strategy

from coordinator.aggregation import bridge
from coordinator.aggregation.buffers import mean_buffers, median_buffers
from coordinator.aggregation.building import build_strategy
from coordinator.aggregation.privacy import private_mean
from coordinator.aggregation.reading import add_updates
from coordinator.aggregation.state import load_state, save_state
from coordinator.aggregation.strategies import Feed, feed_of
from coordinator.aggregation.update import Update
from potluck.job.spec import JobSpec
from potluck.models.layout import Layout, Weights

_LOSS_BAND = 10.0
_SLICE_VALUES = 4_000_000  # from all devices together


@dataclass
class Combiner:
    spec: JobSpec
    layout: Layout
    number: int  # of the round
    master: Weights
    state: Weights
    scratch: Path

    def device_config(self, devices: int) -> dict[str, float]:
        return bridge.config_of(bridge.configure(self._strategy(), self.number, self._parameters(), devices))

    def combine(
        self, updates: Sequence[Update], coefficients: Sequence[float]
    ) -> tuple[Weights, Weights] | None:
        """The next master and the strategy's next state, or None if the strategy gives no result."""
        strategy, feed = self._strategy(), feed_of(self.spec)
        if feed == Feed.MEAN:
            stepped = self._by_mean(strategy, updates, coefficients)
            buffers = mean_buffers(self.layout, self.master, updates, coefficients)
        else:
            each = self._by_slices if feed == Feed.SLICES else self._by_replies
            stepped = each(strategy, updates, coefficients)
            names = [] if self.spec.clips_centrally else self.layout.names("buffer")
            buffers = median_buffers(self.layout, self.master, updates, names)
        if stepped is None:
            return None
        return {**self.master, **stepped, **buffers}, save_state(strategy, self.layout.names("parameter"))

    def _strategy(self) -> Strategy:
        strategy = build_strategy(self.spec)
        load_state(strategy, self.layout.names("parameter"), self.state)
        return strategy

    def _parameters(self) -> Weights:
        return {name: self.master[name] for name in self.layout.names("parameter") if name in self.master}

    def _sum(self, updates: Sequence[Update], coefficients: Sequence[float]) -> Weights:
        total = {name: torch.zeros_like(tensor) for name, tensor in self._parameters().items()}
        add_updates(total, updates, coefficients, self.layout)
        return total

    def _plus_master(self, delta: Weights) -> Weights:
        return {name: tensor.add_(self.master[name]) for name, tensor in delta.items()}

    def _by_mean(
        self, strategy: Strategy, updates: Sequence[Update], coefficients: Sequence[float]
    ) -> Weights | None:
        mean = self._plus_master(self._sum(updates, coefficients))
        return bridge.aggregate(strategy, self.number, self._parameters(), [(mean, {"num-examples": 1})], 1)

    def _by_replies(
        self, strategy: Strategy, updates: Sequence[Update], coefficients: Sequence[float]
    ) -> Weights | None:
        deltas = (self._sum([update], [1.0]) for update in updates)
        if feed_of(self.spec) == Feed.MODELS:
            replies = zip(map(self._plus_master, deltas), _metrics(updates, coefficients), strict=True)
            return bridge.aggregate(strategy, self.number, self._parameters(), replies, len(updates))
        zero = self._sum([], [])
        if self.spec.privacy and self.spec.clips_centrally:
            delta = private_mean(strategy, self.spec.privacy, self.number, zero, deltas, len(updates))
        else:
            # Equal work gets equal weight, so a claimed count buys nothing among those selected.
            equals = ((delta, {"num-examples": 1}) for delta in deltas)
            delta = bridge.aggregate(strategy, self.number, zero, equals, len(updates))
        return delta and self._plus_master(delta)

    def _by_slices(
        self, strategy: Strategy, updates: Sequence[Update], _weights: Sequence[float]
    ) -> Weights | None:
        """The decoded updates wait on disk, and the strategy sees the same stretch of each at a time."""
        size, length = self.layout.parameter_count, max(1, _SLICE_VALUES // len(updates))
        flat = torch.empty(size)
        with tempfile.TemporaryFile(dir=self.scratch) as spool:
            for update in updates:
                spool.writelines(t.numpy().tobytes() for t in self._sum([update], [1.0]).values())

            def stretch(index: int, start: int) -> tuple[Weights, dict[str, float]]:
                spool.seek(4 * (index * size + start))
                values = np.frombuffer(spool.read(4 * min(length, size - start)), np.float32)
                return {"slice": torch.from_numpy(values.copy())}, {"num-examples": 1}

            for start in range(0, size, length):
                replies, target = (
                    (stretch(index, start) for index in range(len(updates))),
                    flat[start : start + length],
                )
                result = bridge.aggregate(
                    strategy, self.number, {"slice": target.zero_()}, replies, len(updates)
                )
                if result is None:
                    return None
                target.copy_(result["slice"])
        parameters = self._parameters()
        parts = flat.split([tensor.numel() for tensor in parameters.values()])
        return {
            name: t + part.reshape(t.shape) for (name, t), part in zip(parameters.items(), parts, strict=True)
        }


def _metrics(updates: Sequence[Update], coefficients: Sequence[float]) -> list[dict[str, float]]:
    """Counts are shared out as the capped weights say. A claimed loss of 0 would freeze QFedAvg."""
    total = sum(update.samples for update in updates) / sum(coefficients)
    usual = statistics.median_high(update.loss for update in updates)
    return [
        {
            "num-examples": max(1, round(coefficient * total)),
            "train_loss": min(max(update.loss, usual / _LOSS_BAND), usual * _LOSS_BAND),
        }
        for update, coefficient in zip(updates, coefficients, strict=True)
    ]
