"""Loads one half of an app."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.supercore.task_identity import TaskIdentity

RUN_ID = 1


def load(reference: str, kind: type) -> Any:
    TaskIdentity.run_id, TaskIdentity.task_id, TaskIdentity.node_id = RUN_ID, 1, SUPERLINK_NODE_ID
    module, _, path = reference.partition(":")
    app = functools.reduce(getattr, path.split("."), importlib.import_module(module))
    if not isinstance(app, kind):
        raise TypeError(f"{reference} is no {kind.__name__}")
    return app
