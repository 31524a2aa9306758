"""From a job's settings to its Flower strategy."""

import importlib
import inspect
import math

import flwr.serverapp.strategy as flower
from flwr.serverapp.strategy import Strategy

from coordinator.aggregation.diloco import DiLoCo
from coordinator.aggregation.strategies import is_own
from potluck.errors import PotluckError, first_line
from potluck.job.spec import JobSpec
from potluck.text import printable, suggest

# The scheduler has picked the devices already, and Flower would sleep until its minimums are met.
_OWNED = {
    "fraction_train": 1.0,
    "fraction_evaluate": 1.0,
    "min_train_nodes": 1,
    "min_evaluate_nodes": 1,
    "min_available_nodes": 1,
}
_PLUMBING = ("_key", "_fn", "_rule")


def build_strategy(spec: JobSpec) -> Strategy:
    args = dict(spec.strategy.args)
    for key in args.keys() & _OWNED.keys():
        raise PotluckError(
            f"[strategy] args: {key} is set by Potluck. Use min_devices and max_devices in [round]."
        )
    if is_own(spec):
        kind = _import(spec.strategy.name)
    else:
        kind = DiLoCo if spec.strategy.name == "DiLoCo" else getattr(flower, spec.strategy.name)
        _check_arguments(kind, args)
        if kind is flower.QFedAvg:
            args.setdefault(
                "client_learning_rate", spec.train.lr or 1.0
            )  # a job has its rate by its first round
    try:
        strategy = kind(**args)
    except Exception as error:
        raise PotluckError(f"[strategy] args: {first_line(error)}") from None
    vars(strategy).update(_OWNED)
    return strategy


def _check_arguments(kind: type[Strategy], args: dict[str, object]) -> None:
    parameters = inspect.signature(kind).parameters
    known = [key for key in parameters if key not in _OWNED and not key.endswith(_PLUMBING)]
    for key, value in args.items():
        if key not in known:
            raise PotluckError(
                f'[strategy] args: {kind.__name__} has no argument "{printable(key)}". {suggest(key, known)}'
            )
        whole = key.startswith("num_")
        if (
            isinstance(value, bool)
            or not isinstance(value, int if whole else int | float)
            or not 0 <= value < math.inf
        ):
            raise PotluckError(f"[strategy] args: {key} must be a {'whole ' * whole}number, 0 or more.")
        if key in ("beta_1", "beta_2", "server_momentum", "outer_momentum") and value >= 1:
            raise PotluckError(f"[strategy] args: {key} must be below 1.")
        if key in ("num_nodes_to_select", "client_learning_rate", "tau", "outer_lr") and not value:
            raise PotluckError(f"[strategy] args: {key} must be above 0.")


def _import(name: str) -> type[Strategy]:
    _, module, attribute = name.split(":")
    try:
        kind = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise PotluckError(
            f"[strategy] cannot load {name}: {first_line(error)}. Install it where the coordinator runs."
        ) from None
    if not (isinstance(kind, type) and issubclass(kind, Strategy)):
        raise PotluckError(f"[strategy] {name} is not a subclass of flwr.serverapp.strategy.Strategy.")
    saves = hasattr(kind, "state_dict") and hasattr(kind, "load_state_dict")
    if not saves and getattr(kind, "stateless", False) is not True:
        raise PotluckError(
            f"[strategy] {name} is built anew each round. Give it state_dict() and load_state_dict(), "
            "or set stateless = True on the class."
        )
    return kind
