"""What a model is asked to do: its loss, its scores, and what a prediction is.

Each task is the one `Task` in the module of its name, and nothing else has to list it. A task imports torch
only where it computes, since programs that never load torch ask about it too.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil

from potluck.tasks._base import Scores, Task

__all__ = ["NAMES", "Scores", "Task", "task_named"]
NAMES = tuple(module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))


@functools.lru_cache(maxsize=None)
def task_named(name: str) -> type[Task]:
    module = importlib.import_module(f"{__name__}.{name}")
    kinds = (kind for kind in vars(module).values() if isinstance(kind, type) and issubclass(kind, Task))
    return next(kind for kind in kinds if kind.__module__ == module.__name__)
