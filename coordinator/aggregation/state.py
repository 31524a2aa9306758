"""A strategy's state, as a value that is saved with each round."""

from typing import Any

import numpy as np
import torch
from flwr.serverapp.strategy import Strategy

from coordinator.aggregation.bridge import as_tensor
from potluck.models.layout import Weights

# Our names for Flower's attributes. Ours are stored, so they outlast a renaming there.
_ATTRIBUTES = {"momentum": "momentum_vector", "first_moment": "m_t", "second_moment": "v_t"}


def save_state(strategy: Strategy, names: list[str]) -> Weights:
    if own := getattr(strategy, "state_dict", None):
        return {key: torch.from_numpy(np.array(value, order="C")) for key, value in own().items()}
    state = {}
    for ours, theirs in _ATTRIBUTES.items():
        if arrays := getattr(strategy, theirs, None):
            pairs = arrays.items() if isinstance(arrays, dict) else zip(names, arrays, strict=True)
            state.update({f"{ours}/{name}": as_tensor(array) for name, array in pairs})
    return state


def load_state(strategy: Strategy, names: list[str], state: Weights) -> None:
    if state and (own := getattr(strategy, "load_state_dict", None)):
        own({key: tensor.numpy() for key, tensor in state.items()})
        return
    for ours, theirs in _ATTRIBUTES.items():
        if f"{ours}/{names[0]}" in state:
            arrays: Any = {name: state[f"{ours}/{name}"].numpy() for name in names}
            # FedAvgM pairs tensors by position.
            setattr(strategy, theirs, list(arrays.values()) if ours == "momentum" else arrays)
