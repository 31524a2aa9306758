"""The strategies that a job can name, and what each needs of a round."""

import contextlib
import enum
import importlib
import inspect
import math
from collections.abc import Collection
from pathlib import Path

import flwr.serverapp.strategy as flower
import psutil
from flwr.serverapp.strategy import Strategy

from coordinator.aggregation.diloco import DiLoCo
from potluck.errors import PotluckError, first_line
from potluck.job.model_names import check_allowed
from potluck.job.spec import JobSpec
from potluck.text import printable, suggest
from potluck.units import format_size


class Feed(enum.Enum):
    """How a strategy gets a round's updates."""

    MEAN = "one reply: the master plus the weighted mean"
    SLICES = "each device's delta, a slice at a time"
    # On whole weights, Krum's distances would drown in float32 rounding.
    DELTAS = "each device's delta"
    MODELS = "each device's model"


_FEEDS = {
    **dict.fromkeys(
        ("FedAvg", "FedProx", "FedAvgM", "FedAdam", "FedYogi", "FedAdagrad", "DiLoCo"), Feed.MEAN
    ),
    **dict.fromkeys(("FedMedian", "FedTrimmedAvg"), Feed.SLICES),
    **dict.fromkeys(("Krum", "MultiKrum", "Bulyan"), Feed.DELTAS),
    "QFedAvg": Feed.MODELS,
}
_OWN = "python:"
# The scheduler has picked the devices already, and Flower would sleep until its minimums are met.
_OWNED = {
    "fraction_train": 1.0,
    "fraction_evaluate": 1.0,
    "min_train_nodes": 1,
    "min_evaluate_nodes": 1,
    "min_available_nodes": 1,
}
_PLUMBING = ("_key", "_fn", "_rule")
_COPIES = 4  # of each reply, at the peak inside Flower


def is_own(spec: JobSpec) -> bool:
    return spec.strategy.name.startswith(_OWN)


def feed_of(spec: JobSpec) -> Feed:
    return Feed.DELTAS if spec.privacy else _FEEDS.get(spec.strategy.name, Feed.MODELS)


def check_strategy(spec: JobSpec, allowed_code: Collection[str]) -> None:
    """Nothing that a job names is imported before this has passed."""
    name = spec.strategy.name
    if is_own(spec):
        parts = name.split(":")
        if len(parts) != 3 or not all(word.isidentifier() for word in (*parts[1].split("."), parts[2])):
            raise PotluckError('[strategy] name must have the form "python:package.module:Class".')
        check_allowed(name, allowed_code, "Start `coordinator serve` with --allow-code {}.")
    elif name not in _FEEDS:
        raise PotluckError(f'[strategy] name cannot be "{printable(name)}". {suggest(name, _FEEDS)}')
    build_strategy(spec)
    if spec.privacy and name not in ("FedAvg", "FedProx"):
        raise PotluckError("[privacy] needs FedAvg or FedProx: its noise is sized for a plain mean.")
    if spec.privacy and spec.round.min_devices < 2:
        raise PotluckError(
            "[privacy] hides each device among [round] min_devices others, and the noise shrinks as that "
            "grows. Set it to the number of devices in a round."
        )
    if feed_of(spec) != Feed.MEAN:
        subject = "[privacy]" if spec.privacy else name
        if spec.round.mode == "async":
            raise PotluckError(f'{subject} takes no late updates. Remove mode = "async".')
        if spec.train.local_seconds:
            raise PotluckError(
                f"{subject} needs equal work on all devices. Use local_steps, not local_seconds."
            )
        if spec.compression.codec == "auto" and spec.compression.ratio:
            raise PotluckError(f'{subject} uses the codec "int8". Remove ratio, or name another codec.')
    if (least := min_updates(spec)) > (spec.round.max_devices or least):
        raise PotluckError(f"{name} needs {least} updates in a round. Raise [round] max_devices.")


def min_updates(spec: JobSpec) -> int:
    name, args = spec.strategy.name, spec.strategy.args
    if spec.privacy:
        return spec.round.min_devices
    malicious: int = args.get("num_malicious_nodes", 0)
    if name == "Bulyan":
        return 4 * malicious + 3
    if name in ("Krum", "MultiKrum"):
        # With fewer, bad updates can vouch for each other, or must be among those selected.
        return max(2 * malicious + 3, int(args.get("num_nodes_to_select", 1)) + malicious)
    return 1


def max_updates(spec: JobSpec, parameters: int) -> int | None:
    """Strategies that hold every reply at once get half of this machine's memory."""
    if spec.privacy:
        return spec.round.min_devices
    return _fitting(parameters) if feed_of(spec) in (Feed.DELTAS, Feed.MODELS) else None


def check_memory(spec: JobSpec, parameters: int) -> None:
    cohort = max(spec.round.max_devices or 0, spec.round.min_devices, min_updates(spec))
    if max_updates(spec, parameters) is not None and cohort > _fitting(parameters):
        raise PotluckError(
            f"this strategy holds all {cohort:,} updates at once, which takes "
            f"{format_size(_COPIES * 4 * parameters * cohort)}. The coordinator has memory for "
            f"{_fitting(parameters):,}. Use fewer devices a round, or FedTrimmedAvg."
        )


def _fitting(parameters: int) -> int:
    memory = psutil.virtual_memory().total
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):  # a container has less than its host
            memory = min(memory, int(Path(limit).read_text()))
    return memory // 2 // (_COPIES * 4 * parameters)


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
