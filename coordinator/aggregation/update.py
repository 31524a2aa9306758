"""An update that has arrived, as aggregation sees it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from potluck.codecs.delta import Change, decode_delta, read_delta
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
    device: str = ""

    def parameters(self, layout: Layout) -> Iterator[tuple[str, Change]]:
        with self.path.open("rb") as file:
            yield from read_delta(layout, file, self.base_version, "parameter")

    def buffers(self, layout: Layout) -> Iterator[tuple[str, Tensor]]:
        with self.path.open("rb") as file:
            yield from decode_delta(layout, file, self.base_version, "buffer")
