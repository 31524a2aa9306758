"""One peer's copy of another's weights. The sender keeps the same copy, and sends how its model differs."""

from __future__ import annotations

import secrets

import torch

from potluck.codecs.replica import Replica
from potluck.models.layout import Layout, Weights

# A lagging copy holds back whoever averages with it, so this is far below a coordinator's ratio.
_RATIO = 16.0


def blank_replica(layout: Layout, with_frozen: bool = False) -> Replica:
    entries = {
        name: entry.model_copy(update={"role": "buffer"}) if entry.role == "frozen" else entry
        for name, entry in layout.entries.items()
        if with_frozen or entry.role != "frozen"
    }
    zeros = {name: torch.zeros(entry.shape, dtype=entry.dtype) for name, entry in entries.items()}
    return Replica(Layout(entries=entries), zeros)


def next_delta(replica: Replica, weights: Weights, compression: str) -> bytes:
    codec = "none" if not replica.version else "coarse" if compression == "auto" else compression
    return replica.follow(weights, 1 + secrets.randbits(31), codec, _RATIO)
