"""The tensors of an update, one at a time."""

from collections.abc import Iterator

from torch import Tensor

from coordinator.aggregation.update import Update
from potluck.codecs.delta import Change, decode_delta, read_delta
from potluck.models.layout import Layout


def parameters_of(update: Update, layout: Layout) -> Iterator[tuple[str, Change]]:
    with update.path.open("rb") as file:
        yield from read_delta(layout, file, update.base_version, "parameter")


def buffers_of(update: Update, layout: Layout) -> Iterator[tuple[str, Tensor]]:
    with update.path.open("rb") as file:
        yield from decode_delta(layout, file, update.base_version, "buffer")
