"""Drives an unmodified Flower strategy one round at a time. `Strategy.start` cannot resume or stream."""

import itertools
import logging
from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from flwr.supercore.task_identity import TaskIdentity

from potluck.errors import PotluckError
from potluck.models.layout import Weights

logging.getLogger("flwr").setLevel(logging.ERROR)
# A Message cannot be made until these are set. Nothing of ours reads them.
TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1


class _Cohort:
    """All that strategies ask of a Grid."""

    def __init__(self, size: int) -> None:
        self._size, self._asked = size, 0

    def get_node_ids(self) -> list[int]:
        self._asked += 1
        if self._asked > 10:  # `sample_nodes` would ask once a second, for ever
            raise PotluckError(
                f"the strategy waits for more than the round's {self._size} devices. Raise min_devices."
            )
        return list(range(2, 2 + self._size))


def configure(strategy: Strategy, number: int, weights: Weights, devices: int) -> list[Message]:
    grid = cast(Grid, _Cohort(devices))
    return list(strategy.configure_train(number, _record(weights), ConfigRecord(), grid))


def config_of(messages: list[Message]) -> dict[str, float]:
    """The numbers that the strategy wants the devices to have."""
    records = messages[0].content.config_records.values() if messages else ()
    return {key: float(value) for r in records for key, value in r.items() if isinstance(value, int | float)}


def aggregate(
    strategy: Strategy,
    number: int,
    weights: Weights,
    replies: Iterable[tuple[Weights, Mapping[str, float]]],
    count: int,
) -> Weights | None:
    """Each reply is a model with its metrics. Returns None if the strategy gives no result."""
    instructions = sorted(configure(strategy, number, weights, count), key=lambda m: m.metadata.dst_node_id)
    messages = [
        Message(
            RecordDict({"arrays": _record(model), "metrics": MetricRecord(dict(metrics))}),
            reply_to=instruction,
        )
        for (model, metrics), instruction in zip(replies, itertools.cycle(instructions))
    ]
    with np.errstate(all="ignore"):  # the caller checks that the result is finite
        result, _ = strategy.aggregate_train(number, messages)
    if result is None:
        return None
    stepped = {name: as_tensor(result.pop(name).numpy()) for name in list(result)}
    if {name: t.shape for name, t in stepped.items()} != {name: t.shape for name, t in weights.items()}:
        raise PotluckError("the strategy returned other tensors than it was given. Mend its aggregate_train.")
    return stepped


def as_tensor(array: Any) -> torch.Tensor:
    """Some strategies return float64, and NumPy turns a scalar array into a number."""
    with np.errstate(over="ignore"):
        return torch.from_numpy(np.array(array, np.float32, order="C", copy=None))


def _record(weights: Weights) -> ArrayRecord:
    return ArrayRecord({name: Array(tensor.numpy()) for name, tensor in weights.items()})
