"""Every key that a job has, found from its schema."""

import typing

from potluck.frozen import Frozen
from potluck.job.spec import JobSpec


def _keys(table):
    for name, field in table.model_fields.items():
        kinds = (field.annotation, *typing.get_args(field.annotation))
        inner = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Frozen)]
        yield from [(name, *key) for key in _keys(inner[0])] if inner else [(name,)]


KEYS = list(_keys(JobSpec))


def with_key(key, value):
    settings = {"model": {"name": "mlp"}, "data": {"train": "a.npz"}}
    if key[0] == "privacy":
        settings["privacy"] = {"noise_multiplier": 1.0, "clipping_norm": 1.0}
    if key[0] == "code":
        settings = {"code": {"run": "train.py"}}
    table = settings
    for name in key[:-1]:
        table = table.setdefault(name, {})
    table[key[-1]] = value
    return settings
