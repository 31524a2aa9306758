"""What a worker carries from one round to the next.

That is what compression left out of earlier updates (error feedback; Karimireddy et al., 2019), and the
optimiser's state. Each is saved under its assignment's id, and the coordinator names the one that carries
over. So an update that was lost or rejected moves nothing on, whichever side crashed and whenever.
"""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from potluck.errors import MalformedError
from potluck.models.layout import Weights
from potluck.models.weights import cache_weights, load_weights

Kind = Literal["residual", "optimizer"]


def carry_over(folder: Path, kind: Kind, assignment: int) -> Weights:
    kept = folder / f"{kind}-{assignment}"
    for other in set(folder.glob(f"{kind}-*")) - {kept}:
        other.unlink()
    try:
        return load_weights(kept)
    except (FileNotFoundError, MalformedError):
        return {}


def save(folder: Path, kind: Kind, assignment: int, tensors: Weights) -> None:
    cache_weights(folder / f"{kind}-{assignment}", tensors)
