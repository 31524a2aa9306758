"""The next master model, from the present one and a round's updates."""

from collections.abc import Sequence

import torch

from coordinator.aggregation import bridge
from coordinator.aggregation.strategies import build_strategy, load_state, save_state
from coordinator.aggregation.update import Update
from potluck.job.spec import JobSpec
from potluck.models.layout import Layout, Weights


def device_config(spec: JobSpec, number: int, devices: int) -> dict[str, float]:
    return bridge.config_of(bridge.configure(build_strategy(spec.strategy), number, {}, devices))


def combine(
    spec: JobSpec,
    layout: Layout,
    number: int,
    master: Weights,
    state: Weights,
    updates: Sequence[Update],
    coefficients: Sequence[float],
) -> tuple[Weights, Weights] | None:
    """The master and the strategy's state after round `number`, or None if the strategy gives no result."""
    names = layout.names("parameter")
    parameters = {name: master[name] for name in names}
    strategy = build_strategy(spec.strategy)
    load_state(strategy, names, state)

    # These strategies need only the weighted mean, so they get it as a single reply. Updates are
    # decoded one tensor at a time, and memory does not grow with the number of devices.
    mean = {name: torch.zeros_like(tensor) for name, tensor in parameters.items()}
    buffers = _BufferMean(master, sum(coefficients))
    for update, coefficient in zip(updates, coefficients, strict=True):
        for name, values in update.tensors(layout):
            if name in mean:
                mean[name].add_(values, alpha=coefficient)
            else:
                buffers.add(name, values, coefficient)
    for name in names:
        mean[name].add_(master[name])
    stepped = bridge.aggregate(strategy, number, parameters, [(mean, {"num-examples": 1})], 1)
    if stepped is None:
        return None
    return {**master, **stepped, **buffers.result()}, save_state(strategy, names)


class _BufferMean:
    """Buffers bypass the strategy: momentum would drive a BatchNorm variance below zero."""

    def __init__(self, master: Weights, total: float) -> None:
        self._master, self._total = master, total
        self._moves: Weights = {}

    def add(self, name: str, values: torch.Tensor, coefficient: float) -> None:
        move = (values.double() - self._master[name].double()) * (coefficient / self._total)
        self._moves[name] = self._moves[name] + move if name in self._moves else move

    def result(self) -> Weights:
        buffers = {}
        for name, move in self._moves.items():
            value = self._master[name].double() + move
            value = value if self._master[name].is_floating_point() else value.round()
            buffers[name] = (value.clamp(min=0) if name.endswith("running_var") else value).to(
                self._master[name].dtype
            )
        return buffers
