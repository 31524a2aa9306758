"""A job file's [sweep] table, as one job for each combination."""

import copy
import itertools
import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from potluck.errors import PotluckError
from potluck.job.parsing import parse_new_job
from potluck.job.spec import JobSpec
from potluck.text import printable

MOST_JOBS = 1000


class Point(NamedTuple):
    values: dict[str, Any]
    spec: JobSpec


def shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def shown_keys(keys: dict[str, Any]) -> str:
    pairs = (f"no {key}" if value is None else f"{key} = {shown(value)}" for key, value in keys.items())
    return printable(", ".join(pairs), 200)


def grid_of(settings: dict[str, Any]) -> list[Point]:
    base = {key: value for key, value in settings.items() if key != "sweep"}
    table = settings.get("sweep")
    if not (isinstance(table, dict) and (axes := dict(_axes(table, "")))):
        raise PotluckError('it has no [sweep] table. Add one, with lines such as "train.lr" = [0.01, 0.1].')
    if (size := math.prod(map(len, axes.values()))) > MOST_JOBS:
        raise PotluckError(f"[sweep] makes {size:,} jobs, and the most is {MOST_JOBS:,}. Take values out.")
    points = []
    for number, combination in enumerate(itertools.product(*axes.values()), start=1):
        values, own = dict(zip(axes, combination, strict=True)), copy.deepcopy(base)
        try:
            for key, value in values.items():
                set_key(own, key, copy.deepcopy(value))
            spec = parse_new_job(own)
        except PotluckError as error:
            raise PotluckError(f"with {shown_keys(values)}: {error}") from None
        points.append(Point(values, spec.model_copy(update={"name": f"{spec.name[:95]}-{number}"})))
    return points


def _axes(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, list[Any]]]:
    for key, values in table.items():
        if isinstance(values, dict):  # a dotted key without its quotes
            yield from _axes(values, f"{prefix}{key}.")
        elif isinstance(values, list) and values:
            yield prefix + key, values
        else:
            raise PotluckError(
                f'[sweep] "{printable(prefix + key, 60)}" must be a list of the values to try.'
            )


def set_key(settings: dict[str, Any], key: str, value: Any) -> None:
    *tables, last = key.split(".")
    for name in tables:
        settings = settings.setdefault(name, {})
        if not isinstance(settings, dict):
            raise PotluckError(f'"{printable(name, 60)}" is no table. Write keys like "train.lr".')
    if value is None:
        settings.pop(last, None)
    else:
        settings[last] = value
