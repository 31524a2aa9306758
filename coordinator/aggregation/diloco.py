"""DiLoCo's outer step (Douillard et al., 2023): Nesterov momentum on the mean change of a round."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg
from numpy.typing import NDArray


class DiLoCo(FedAvg):
    def __init__(self, outer_lr: float = 0.7, outer_momentum: float = 0.9) -> None:
        super().__init__()
        self._lr, self._momentum = outer_lr, outer_momentum
        self._start = ArrayRecord()
        self._velocity: dict[str, NDArray[Any]] = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._start = arrays
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        mean, metrics = super().aggregate_train(server_round, replies)
        if mean is None:
            return None, metrics
        stepped = ArrayRecord()
        for name, array in mean.items():
            start = self._start[name].numpy()
            gradient = start - array.numpy()
            self._velocity[name] = velocity = self._momentum * self._velocity.get(name, 0.0) + gradient
            stepped[name] = Array(np.asarray(start - self._lr * (gradient + self._momentum * velocity)))
        return stepped, metrics

    def state_dict(self) -> dict[str, NDArray[Any]]:
        return self._velocity

    def load_state_dict(self, state: dict[str, NDArray[Any]]) -> None:
        self._velocity = dict(state)
