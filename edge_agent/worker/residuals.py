"""What a worker carries from one round to the next.

That is what compression left out of earlier updates (error feedback; Karimireddy et al., 2019), and the
optimiser's state. Each is saved under its assignment's id, and the coordinator names the one that carries
over. So an update that was lost or rejected moves nothing on, whichever side crashed and whenever.
"""

from __future__ import annotations

import time
import zlib
from pathlib import Path
from typing import Literal

import torch

from edge_agent.home import CARRIED
from potluck.errors import MalformedError
from potluck.files import delete_named_like, write_file
from potluck.job.recipe import AnyRecipe
from potluck.models.layout import Weights
from potluck.models.weights import cache_weights, load_weights
from potluck.tensor_bytes import bytes_of

Kind = Literal["residual", "optimizer"]
_CHECKSUM, _TERMS = "/crc32", "terms"
_WRITTEN_A_SECOND = 1_000_000


class Carried:
    """It stays in memory. Its file, for a restart, is written only so often, which spares SD cards."""

    def __init__(self, folder: Path, kind: Kind) -> None:
        self._folder, self._kind = folder, kind
        self._held: dict[int, Weights] = {}  # by assignment: the one that carried over, and the newest
        self._saved_at = time.monotonic()

    def take(self, assignment: int) -> Weights:
        """All others are dropped."""
        kept = self._folder / f"{self._kind}-{assignment}"
        for other in set(self._folder.glob(f"{self._kind}-*")) - {kept}:
            other.unlink()
        self._held = {assignment: self._held[assignment] if assignment in self._held else _read(kept)}
        return self._held[assignment]

    def keep(self, assignment: int, tensors: Weights) -> None:
        self._held[assignment] = tensors
        size = sum(tensor.numel() * tensor.element_size() for tensor in tensors.values())
        if size <= _WRITTEN_A_SECOND * max(1.0, time.monotonic() - self._saved_at):
            self.save()

    def save(self) -> None:
        for assignment, tensors in self._held.items():
            if tensors and not (path := self._folder / f"{self._kind}-{assignment}").exists():
                cache_weights(path, {**tensors, _CHECKSUM: _checksum(tensors)})
        self._saved_at = time.monotonic()


def same_terms(folder: Path, recipe: AnyRecipe) -> bool:
    """Or what was learnt from private data could be asked for in a round that hides nothing."""
    if not (path := folder / _TERMS).exists():
        write_file(path, _terms(recipe))
    return path.read_bytes() == _terms(recipe)


def start_afresh(folder: Path, recipe: AnyRecipe) -> None:
    delete_named_like(folder, CARRIED)
    write_file(folder / _TERMS, _terms(recipe))


def _terms(recipe: AnyRecipe) -> bytes:
    return repr((recipe.local, recipe.privacy and recipe.privacy.model_dump_json())).encode()


def _read(path: Path) -> Weights:
    try:
        tensors = load_weights(path)
    except (FileNotFoundError, MalformedError):
        return {}
    checksum = tensors.pop(_CHECKSUM, None)  # the first release wrote none
    return tensors if checksum is None or torch.equal(checksum, _checksum(tensors)) else {}


def _checksum(tensors: Weights) -> torch.Tensor:
    crc = 0
    for name in sorted(tensors):
        crc = zlib.crc32(bytes_of(tensors[name]), zlib.crc32(f"{name} {tensors[name].shape}".encode(), crc))
    return torch.tensor(crc)
