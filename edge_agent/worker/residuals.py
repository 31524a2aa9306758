"""What compression left out of earlier updates (error feedback; Karimireddy et al., 2019).

A residual is saved under its assignment's id, and the coordinator names the one that carries over.
So an update that was lost or rejected moves nothing on, whichever side crashed and whenever.
"""

from __future__ import annotations

from pathlib import Path

from potluck.errors import MalformedError
from potluck.files import write_file
from potluck.models.layout import Weights
from potluck.models.weights import dump_weights, load_weights


def carry_over(folder: Path, assignment: int) -> Weights:
    kept = folder / f"residual-{assignment}"
    for other in set(folder.glob("residual-*")) - {kept}:
        other.unlink()
    try:
        return load_weights(kept)
    except (FileNotFoundError, MalformedError):
        return {}


def save(folder: Path, assignment: int, residual: Weights) -> None:
    write_file(folder / f"residual-{assignment}", dump_weights(residual))
