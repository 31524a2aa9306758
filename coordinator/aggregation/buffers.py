"""Buffers bypass the strategy: momentum would drive a BatchNorm variance below zero."""

from collections.abc import Sequence

import torch

from coordinator.aggregation.reading import buffers_of
from coordinator.aggregation.update import Update
from potluck.models.layout import Layout, Weights


def mean_buffers(
    layout: Layout, master: Weights, updates: Sequence[Update], weights: Sequence[float]
) -> Weights:
    if not layout.names("buffer"):
        return {}
    moves: Weights = {}
    unbounded = [name for name, entry in layout.entries.items() if entry.unbounded]
    for update, weight in zip(updates, weights, strict=True):
        for name, values in buffers_of(update, layout):
            if name in unbounded:
                continue
            move = (values.double() - master[name].double()) * (weight / sum(weights))
            moves[name] = moves[name] + move if name in moves else move
    buffers = median_buffers(layout, master, updates, unbounded) if unbounded else {}
    for name, move in moves.items():
        value = master[name].double() + move
        value = value if master[name].is_floating_point() else value.round()
        buffers[name] = (value.clamp(min=0) if name.endswith("running_var") else value).to(master[name].dtype)
    return buffers


def median_buffers(
    layout: Layout, master: Weights, updates: Sequence[Update], names: Sequence[str]
) -> Weights:
    """Beside a robust strategy, a mean would be a way round it. And a mean with an infinity is of no use."""
    sent = [
        {name: values for name, values in buffers_of(update, layout) if name in names} for update in updates
    ]
    return {
        name: torch.stack([one.get(name, master[name]).double() for one in sent])
        .nanmedian(0)
        .values.to(master[name].dtype)
        for name in names
        if any(name in one for one in sent)
    }
