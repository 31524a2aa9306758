"""An update that has arrived, as aggregation sees it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from potluck.codecs.delta import decode_delta
from potluck.models.layout import Layout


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

    def tensors(self, layout: Layout, role: str) -> Iterator[tuple[str, Tensor]]:
        with self.path.open("rb") as file:
            yield from decode_delta(layout, file, self.base_version, role)
