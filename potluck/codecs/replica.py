"""A copy of a model that deltas keep the same, bit for bit, wherever it is."""

from __future__ import annotations

from typing import BinaryIO

from potluck.codecs.delta import apply_delta, encode_delta, read_delta
from potluck.models.layout import Layout, Weights
from potluck.models.weights import hash_weights


class Replica:
    def __init__(self, layout: Layout, weights: Weights, version: int = 0) -> None:
        self.layout, self.weights, self.version = layout, weights, version

    def follow(self, leader: Weights, version: int, codec: str, ratio: float | None) -> bytes:
        """Moves towards `leader`, and gives the delta that does the same to the other copies.

        Whatever the codec drops is still in the next difference.
        """
        layout = self.layout
        delta = encode_delta(
            layout, layout.changes(self.weights, leader.items()), self.version, codec, ratio, version
        )
        self.apply(delta, version)
        return delta

    def apply(self, delta: bytes | BinaryIO, version: int) -> None:
        """After an error, the replica is of no more use."""
        apply_delta(self.layout, self.weights, read_delta(self.layout, delta, self.version))
        self.version = version

    def hash(self) -> bytes:
        return hash_weights(self.weights)
