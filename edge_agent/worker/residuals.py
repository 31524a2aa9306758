"""What a worker carries from one round to the next.

That is what compression left out of earlier updates (error feedback; Karimireddy et al., 2019), and the
optimiser's state. Each is saved under its assignment's id, and the coordinator names the one that carries
over. So an update that was lost or rejected moves nothing on, whichever side crashed and whenever.
"""

from __future__ import annotations

import zlib
from pathlib import Path
from typing import Literal

import torch

from potluck.errors import MalformedError
from potluck.models.layout import Weights
from potluck.models.weights import bytes_of, cache_weights, load_weights

Kind = Literal["residual", "optimizer"]
_CHECKSUM = "/crc32"


def carry_over(folder: Path, kind: Kind, assignment: int) -> Weights:
    kept = folder / f"{kind}-{assignment}"
    for other in set(folder.glob(f"{kind}-*")) - {kept}:
        other.unlink()
    try:
        tensors = load_weights(kept)
    except (FileNotFoundError, MalformedError):
        return {}
    checksum = tensors.pop(_CHECKSUM, None)  # the first release wrote none
    return tensors if checksum is None or torch.equal(checksum, _checksum(tensors)) else {}


def save(folder: Path, kind: Kind, assignment: int, tensors: Weights) -> None:
    cache_weights(folder / f"{kind}-{assignment}", {**tensors, _CHECKSUM: _checksum(tensors)})


def _checksum(tensors: Weights) -> torch.Tensor:
    crc = 0
    for name in sorted(tensors):
        crc = zlib.crc32(bytes_of(tensors[name]), zlib.crc32(f"{name} {tensors[name].shape}".encode(), crc))
    return torch.tensor(crc)
