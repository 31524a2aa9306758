"""Which torch to install. uv's own choice goes by the driver, and would leave an old card with no kernels."""

from __future__ import annotations

import os
import sys
from typing import Sequence

from edge_agent.machine.nvidia import OLDEST_CARD, Card, cuda_for

KEPT = "kept"  # the one that came with the machine's own Python
_APPLE = "mps"


def build_for(cards: Sequence[Card], platform: str = sys.platform) -> str:
    """A card with too old a driver gets the build that it will need, which meanwhile uses the CPU."""
    if platform == "darwin":
        return _APPLE
    # A driver that does not tell a card's capability is too old to run a new one.
    known = [(card.capability or OLDEST_CARD, card.driver) for card in cards]
    if not (usable := [(capability, driver) for capability, driver in known if capability >= OLDEST_CARD]):
        return "cpu"
    return "cu130" if cuda_for(*min(usable)) == 13 else "cu126"


def source_of(build: str) -> list[str]:
    """uv's options for it."""
    if build == _APPLE:
        return []
    if mirror := os.environ.get("POTLUCK_TORCH_MIRROR"):
        return ["--index", f"{mirror.rstrip('/')}/{build}"]
    return ["--torch-backend", build]
