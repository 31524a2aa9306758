"""Bounds on a new job's settings. A stored job is not held to them, so they can be tightened."""

from __future__ import annotations

from typing import Any

from potluck.errors import PotluckError
from potluck.job.spec import JobSpec
from potluck.text import printable

LARGEST_FILE, DEEPEST = 4_000_000, 16
_LONGEST_TEXT, _LONGEST_LIST, _MOST_BITS = 8192, 100_000, 63
_SMALLEST_FLOAT, _LARGEST_FLOAT = 1e-30, 1e30  # float32 spans 1e-38 to 3e38
_YEAR = 365 * 86_400
_MOST = {
    "rounds": 10**7,
    "train.batch_size": 10**7,
    "train.local_epochs": 10_000,
    "train.local_steps": 10**8,
    "train.local_seconds": _YEAR,
    "train.weight_decay": 1000,
    "round.min_devices": 100_000,
    "round.max_devices": 100_000,
    "round.buffer": 100_000,
    "round.deadline": _YEAR,
    "round.every": _YEAR,
    "code.timeout": _YEAR,
    "evaluate.every": 10**7,
    "evaluate.patience": 10**7,
    "privacy.noise_multiplier": 1000,
    "privacy.epsilon": 10**6,
    "privacy.clipping_norm": 10**6,
}
_LARGEST_STRATEGY_ARGUMENT = 10**6


def check_shape(value: Any, path: tuple[str, ...] = (), depth: int = 0) -> None:
    """Of raw settings, before anything walks or prints them."""
    problem = ""
    if depth > DEEPEST:
        problem = f"is nested too deeply. The limit is {DEEPEST} levels"
    elif isinstance(value, str) and len(value) > _LONGEST_TEXT:
        problem = f"has {len(value):,} characters. The limit is {_LONGEST_TEXT:,}"
    elif isinstance(value, int) and value.bit_length() > _MOST_BITS:
        problem = f"is too large. The limit is {2**_MOST_BITS - 1:,}"
    elif isinstance(value, float) and _LARGEST_FLOAT < abs(value) < float("inf"):
        problem = f"is {value:g}. The limit is {_LARGEST_FLOAT:g}"
    elif isinstance(value, float) and 0 < abs(value) < _SMALLEST_FLOAT:
        problem = f"is {value:g}. The limit is {_SMALLEST_FLOAT:g}"
    elif isinstance(value, (list, dict)) and len(value) > _LONGEST_LIST:
        problem = f"has {len(value):,} items. The limit is {_LONGEST_LIST:,}"
    if problem:
        raise PotluckError(f"{_named(path)} {problem}.")
    if isinstance(value, dict):
        for key, item in value.items():
            check_shape(item, (*path, printable(str(key), 60)), depth + 1)
    elif isinstance(value, list):
        for item in value:
            check_shape(item, path, depth + 1)


def check_values(spec: JobSpec) -> None:
    settings = spec.model_dump(exclude_none=True)
    values = []
    for name, most in _MOST.items():
        table, _, key = name.rpartition(".")
        values.append(
            (tuple(name.split(".")), (settings.get(table, {}) if table else settings).get(key), most)
        )
    if ":" not in spec.strategy.name:  # an owner's own may take anything
        for key, value in spec.strategy.args.items():
            values.append((("strategy", "args", printable(key, 60)), value, _LARGEST_STRATEGY_ARGUMENT))
    for path, value, most in values:
        if isinstance(value, (int, float)) and value > most:
            unit = " seconds, a year" if most == _YEAR else ""
            raise PotluckError(f"{_named(path)} is {value:,.15g}. The limit is {most:,}{unit}.")


def _named(path: tuple[str, ...]) -> str:
    return f"[{path[0]}] {'.'.join(path[1:3])}" if path[1:] else path[0] if path else "the job"
