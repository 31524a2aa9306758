"""An update that has arrived, as aggregation sees it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Update:
    assignment: int
    path: Path
    base_version: int
    samples: int
    steps: int = 1
    completed: float = 1.0
    loss: float = 1.0
    norm: float = 0.0
    buffer_norm: float = 0.0
    device: str = ""
