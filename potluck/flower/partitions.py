"""A `partition-id` for each node whose volunteer has chosen none."""

from __future__ import annotations

import itertools
import sys
from typing import Sequence


class Partitions:
    def __init__(self) -> None:
        self._places: dict[int, int] = {}  # of each node that the app has been told of
        self._count = 0

    def __contains__(self, node: int) -> bool:
        return node in self._places

    def add(self, nodes: Sequence[tuple[int, int | None]]) -> None:
        """Each comes with its own choice, if it has one."""
        if not (fresh := [(node, own) for node, own in nodes if node not in self._places]):
            return
        taken = set(self._places.values())
        chosen = taken.union(own for _, own in fresh if own is not None)
        free = (place for place in itertools.count() if place not in chosen)
        for node, own in fresh:
            self._places[node] = place = next(free) if own is None else own
            if place in taken or (own is None and 0 < self._count <= place):
                print(f"Node {node} has the same partition-id as another.", file=sys.stderr)
            taken.add(place)

    def fix_count(self) -> None:
        self._count = self._count or len(self._places)

    def of(self, node: int) -> dict[str, int]:
        count = self._count or len(self._places)
        return {"partition": self._places[node] % count, "partitions": count}
