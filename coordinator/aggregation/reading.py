"""Updates, read a tensor at a time, so that memory does not grow with their number."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from torch import Tensor

from coordinator.aggregation.update import Update
from potluck.codecs.delta import Change, add_changes, decode_delta, read_delta
from potluck.codecs.lowrank import Factors, add_together
from potluck.models.layout import Layout, Weights

_TOGETHER = 8


def parameters_of(update: Update, layout: Layout) -> Iterator[tuple[str, Change]]:
    with update.path.open("rb") as file:
        yield from read_delta(layout, file, update.base_version, "parameter")


def buffers_of(update: Update, layout: Layout) -> Iterator[tuple[str, Tensor]]:
    with update.path.open("rb") as file:
        yield from decode_delta(layout, file, update.base_version, "buffer")


def add_updates(total: Weights, updates: Sequence[Update], weights: Sequence[float], layout: Layout) -> None:
    """In their order. Low-rank factors of several are multiplied out together, so memory is crossed less."""
    for start in range(0, len(updates), _TOGETHER):
        factors = defaultdict(list)
        for update, weight in zip(updates[start : start + _TOGETHER], weights[start:], strict=False):
            for name, change in parameters_of(update, layout):
                if isinstance(change, Factors):
                    factors[name].append((change, weight))
                else:
                    add_changes(total, [(name, change)], weight)
        for name, terms in factors.items():
            add_together(total[name], terms)
