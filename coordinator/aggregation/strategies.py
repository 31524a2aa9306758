"""The strategies that a job can name, and their state as a value that can be saved."""

import inspect
import math
from typing import Any

import flwr.serverapp.strategy as flower
from flwr.serverapp.strategy import Strategy

from coordinator.aggregation.bridge import as_tensor
from potluck.errors import PotluckError, first_line
from potluck.job.spec import StrategySpec
from potluck.models.layout import Weights
from potluck.text import printable, suggest

NAMES = ("FedAvg", "FedProx", "FedAvgM", "FedAdam", "FedYogi", "FedAdagrad")
# The scheduler has picked the devices already, and Flower would sleep until its minimums are met.
_OWNED = {
    "fraction_train": 1.0,
    "fraction_evaluate": 1.0,
    "min_train_nodes": 1,
    "min_evaluate_nodes": 1,
    "min_available_nodes": 1,
}
_PLUMBING = ("_key", "_fn", "_rule")
# Our names for Flower's attributes. Ours are stored, so they outlast a renaming there.
_STATE = {"momentum": "momentum_vector", "first_moment": "m_t", "second_moment": "v_t"}


def build_strategy(spec: StrategySpec) -> Strategy:
    if spec.name not in NAMES:
        raise PotluckError(f'[strategy] name cannot be "{printable(spec.name)}". {suggest(spec.name, NAMES)}')
    kind = getattr(flower, spec.name)
    known = [
        key for key in inspect.signature(kind).parameters if key not in _OWNED and not key.endswith(_PLUMBING)
    ]
    for key, value in spec.args.items():
        if key in _OWNED:
            raise PotluckError(
                f"[strategy] args: {key} is set by Potluck. Use min_devices and max_devices in [round]."
            )
        if key not in known:
            raise PotluckError(
                f'[strategy] args: {spec.name} has no argument "{printable(key)}". {suggest(key, known)}'
            )
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise PotluckError(f"[strategy] args: {key} must be a number, 0 or more.")
        if key in ("beta_1", "beta_2", "server_momentum") and value >= 1:
            raise PotluckError(f"[strategy] args: {key} must be below 1.")
    try:
        strategy: Strategy = kind(**_OWNED, **spec.args)
    except (TypeError, ValueError) as error:
        raise PotluckError(f"[strategy] args: {first_line(error)}") from None
    return strategy


def save_state(strategy: Strategy, names: list[str]) -> Weights:
    state = {}
    for ours, theirs in _STATE.items():
        if arrays := getattr(strategy, theirs, None):
            pairs = arrays.items() if isinstance(arrays, dict) else zip(names, arrays, strict=True)
            state.update({f"{ours}/{name}": as_tensor(array) for name, array in pairs})
    return state


def load_state(strategy: Strategy, names: list[str], state: Weights) -> None:
    for ours, theirs in _STATE.items():
        if f"{ours}/{names[0]}" in state:
            arrays: Any = {name: state[f"{ours}/{name}"].numpy() for name in names}
            # FedAvgM pairs tensors by position.
            setattr(strategy, theirs, list(arrays.values()) if ours == "momentum" else arrays)
