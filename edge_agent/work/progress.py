"""How far an assignment has come."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from edge_agent.traffic.meter import Direction, Meter
from potluck.job.recipe import AnyRecipe
from potluck.secure.vectors import Vector


@dataclass
class Work:
    title: str
    stage: str = "starting"
    done: float = 0.0
    total: float = 0.0
    begun: bool = False  # the downloads are over
    starting: bool = False  # the owner's code is being installed or imported
    hurried: bool = False
    loss: float | None = None
    started: float = field(default_factory=time.monotonic)
    recipe: AnyRecipe | None = None
    values: Vector | None = None  # for a secure sum
    moving: Direction | None = None
    moved: dict[Direction, float] = field(default_factory=lambda: {"up": 0.0, "down": 0.0})

    def begin(self, stage: str, total: float = 0.0, moving: Direction | None = None) -> None:
        """With `moving`, the total is in bytes."""
        self.stage, self.done, self.total, self.moving = stage, 0.0, total, moving

    def advance(self, size: int) -> None:
        self.done += size
        self.moved["up" if self.begun else "down"] += size

    def slowed(self, meter: Meter) -> float:
        """The seconds that its transfers take at the volunteer's limits, with the rest of the present one."""
        left = max(0.0, self.total - self.done)
        return sum(
            (size + left * (direction == self.moving)) / meter.rate(direction)
            for direction, size in self.moved.items()
            if meter.rate(direction)
        )

    def __str__(self) -> str:
        share = f" {min(1.0, self.done / self.total):.0%}" if self.total else ""
        return f"{self.title}: {self.stage}{share}"
