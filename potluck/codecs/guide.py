"""What all devices share in a secure round: for each tensor its bases, and how large its values will be."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from typing import Any, Mapping, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from potluck.codecs.lowrank import MAX_RANK
from potluck.codecs.payload import pack, split_head, unpack
from potluck.errors import MalformedError
from potluck.job.spec import CompressionSpec
from potluck.models.layout import Entry, Layout

DEFAULT_RATIO = 100.0
_SMALLEST_BUDGET = 8000  # as for the other codecs
_HEAD = struct.Struct("<4sH?")
_MAGIC = b"PLG1"
_COARSENESS = 0.8  # of a basis: its rounding step, over its typical value


class Plan(NamedTuple):
    rank: int  # 0 sends every value
    exact: bool  # as nearly as float32 is

    @classmethod
    def of(cls, layout: Layout, compression: CompressionSpec) -> Plan:
        """The highest rank that keeps to the ratio, at a byte a value."""
        values = layout.parameter_count
        budget = 4 * values / compression.ratio if compression.ratio else 4 * values / DEFAULT_RATIO
        budget = budget if compression.ratio else max(budget, _SMALLEST_BUDGET)
        if compression.codec in ("none", "int8") or values <= budget:
            return cls(0, compression.codec == "none")
        entries = [layout.entries[name] for name in layout.names("parameter")]

        def size(rank: int) -> int:
            return sum(cls(rank, False).rank_for(e) * sum(sides_of(e)) or e.size for e in entries)

        rank = 1
        while rank < MAX_RANK // 2 and size(rank + 1) <= budget:
            rank += 1
        return cls(rank, False)

    def rank_for(self, entry: Entry) -> int:
        """0 unless projecting at least halves it."""
        if entry.role != "parameter" or len(entry.shape) < 2 or not entry.size:
            return 0
        return self.rank if 2 * self.rank * sum(sides_of(entry)) <= entry.size else 0


def sides_of(entry: Entry) -> tuple[int, int]:
    return (entry.shape[0], entry.size // entry.shape[0]) if entry.shape and entry.size else (1, entry.size)


def travelling(layout: Layout) -> dict[str, Entry]:
    """A buffer with infinite values has no mean, and stays as it is."""
    return {
        name: e for name, e in layout.entries.items() if e.role != "frozen" and not e.unbounded and e.size
    }


@dataclass(frozen=True)
class Guide:
    plan: Plan
    # The devices' mean sum of squares, of a tensor or of each of its directions. A first guide has none.
    energies: Mapping[str, NDArray[np.float32]] | None
    bases: Mapping[str, tuple[NDArray[np.int8], NDArray[np.int8]]]  # a row for each direction

    @classmethod
    def first(cls, layout: Layout, plan: Plan) -> Guide:
        draw = np.random.RandomState(0)  # whose stream is the same in every version
        bases = {}
        for name, entry in travelling(layout).items():
            if rank := plan.rank_for(entry):
                left, right = (
                    draw.randint(-127, 128, (rank, side)).astype(np.int8) for side in sides_of(entry)
                )
                bases[name] = left, right
        return cls(plan, None, bases)

    @classmethod
    def load(cls, layout: Layout, content: bytes) -> Guide:
        (magic, *fields), frame = split_head(_HEAD, content)
        if magic != _MAGIC or (plan := Plan(*fields)).rank > MAX_RANK // 2:
            raise MalformedError("it is not a guide in a format that this version reads")
        ranks = {name: plan.rank_for(entry) for name, entry in travelling(layout).items()}
        sizes = [4 * max(1, rank) for rank in ranks.values()]
        sizes += [
            rank * side for name, rank in ranks.items() if rank for side in sides_of(layout.entries[name])
        ]
        pieces = iter(np.split(unpack(frame, sum(sizes)), np.cumsum(sizes)))
        energies = {name: np.frombuffer(next(pieces).tobytes(), np.float32) for name in ranks}
        bases = {
            name: (next(pieces).view(np.int8).reshape(rank, -1), next(pieces).view(np.int8).reshape(rank, -1))
            for name, rank in ranks.items()
            if rank
        }
        return cls(plan, energies, bases)

    def dump(self) -> bytes:
        assert self.energies is not None
        bases: list[NDArray[Any]] = [basis for pair in self.bases.values() for basis in pair]
        return _HEAD.pack(_MAGIC, *self.plan) + pack(np.concatenate([*self.energies.values()]), *bases)

    def directions(self, name: str) -> tuple[Tensor, Tensor]:
        """As orthonormal columns. Machines agree on them to rounding, which is all that a sum needs."""
        left, right = (
            _orthonormal(torch.from_numpy(rows.T.astype(np.float64)))[0] for rows in self.bases[name]
        )
        return left.float(), right.float()


def basis_along(columns: Tensor, generator: torch.Generator) -> NDArray[np.int8]:
    """Coarsely, since it has only to point the right way, and what one side misses the other still sees."""
    columns = columns.double() / (columns.double().norm(dim=0) + 1e-300)
    noise = torch.randn(
        columns.shape, generator=generator, dtype=torch.float64
    )  # for directions that are zero
    basis = _orthonormal(columns + 1e-6 * noise)[0]
    step = _COARSENESS / math.sqrt(len(basis))
    while True:
        rounded = (basis / (basis.abs().amax(0) / 127).clamp(min=step)).round()
        # Directions that rounding has made alike would come out differently on each machine.
        if bool((_orthonormal(rounded)[1] > 0.3 * rounded.norm(dim=0)).all()):
            return np.ascontiguousarray(rounded.T.to(torch.int8).numpy())
        step /= 2


def _orthonormal(columns: Tensor) -> tuple[Tensor, Tensor]:
    """With the length that each column has apart from those before it."""
    basis, triangle = torch.linalg.qr(columns)
    return basis * torch.where(triangle.diagonal() < 0, -1.0, 1.0), triangle.diagonal().abs()
