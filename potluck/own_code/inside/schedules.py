"""Keeps a learning-rate schedule in step with the job, on a device that has missed some of it."""

from __future__ import annotations

import warnings
from typing import Any

from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau


def advance(scheduler: Any, steps: int) -> None:
    """To where it would be after so many steps. Only one that is a function of the step can go back."""
    scheduler = getattr(scheduler, "scheduler", scheduler)  # accelerate wraps it
    if isinstance(scheduler, ReduceLROnPlateau) or not hasattr(scheduler, "last_epoch"):
        return
    if isinstance(scheduler, LambdaLR):
        scheduler.last_epoch = steps - 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a schedule that steps before its optimiser
        for _ in range(min(steps, getattr(scheduler, "total_steps", steps + 1) - 1) - scheduler.last_epoch):
            scheduler.step()
