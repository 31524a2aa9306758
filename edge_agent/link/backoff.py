"""How long to wait before trying again."""

from __future__ import annotations

import random
from typing import Iterator

_FIRST, _LONGEST = 0.5, 10.0


def delays() -> Iterator[float]:
    """Jittered, so that a fleet does not knock all at once when the coordinator comes back."""
    ceiling = _FIRST
    while True:
        yield random.uniform(ceiling / 2, ceiling)
        ceiling = min(_LONGEST, 1.6 * ceiling)
