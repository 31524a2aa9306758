"""The codec of secure rounds. Masks cancel only in a sum, so it is linear.

For a matrix M and the shared bases U and V, a device sends A = M V and B = U'M, times its weight and rounded
to a shared step. The sums give A V' + U (B - U'A V'), and lie along the next round's bases, as in PowerSGD
(Vogels et al., 2019).
"""

from __future__ import annotations

import math
from collections import defaultdict
from pathlib import Path
from typing import Iterator, Mapping, NamedTuple

import numpy as np
import torch
from torch import Tensor

from potluck.codecs import product, raw
from potluck.codecs.guide import Guide, Plan, basis_along, sides_of, travelling
from potluck.codecs.policy import Encoded
from potluck.errors import DivergedError, MalformedError
from potluck.job.recipe import AnyRecipe
from potluck.models.layout import Entry, Layout, Weights
from potluck.models.weights import norm_of
from potluck.secure.figures import REAL
from potluck.secure.vectors import Part, Vector


class _Rounding(NamedTuple):
    magnitude: int
    reach: float  # the largest value that is sent: times the typical one, or where none is known, as it is


_ROUNDINGS = {
    "projected": _Rounding(5, 6.0),
    "whole": _Rounding(7, 8.0),
    "buffers": _Rounding(15, 64.0),
    "exact": _Rounding(28, 256.0),
}
# With no round to go by. Random bases catch little of an update, so those values are worth few bits.
_FIRST_PROJECTED, _FIRST_OTHERS = _Rounding(12, 80.0), _Rounding(44, 2.0**28)
_ENERGIES = "energies"
_CLIPPED, _CLIPPED_STEPS = _Rounding(10, 0.0), 16
_CLIPPED_AIM = 0.998  # leaves room for rounding


class _Piece(NamedTuple):
    """Some values of one tensor, with a row for each direction."""

    part: str
    magnitude: int
    shape: tuple[int, int]
    steps: Tensor  # for each row

    def rounded(self, values: Tensor) -> Tensor:
        most = 2**self.magnitude - 1
        scaled = (values.double() if self.magnitude > 20 else values) / self.steps.to(values.dtype)
        return scaled.round_().clamp_(-most, most)


class Projection:
    """With `clip`, every value is sent, and what a device sends has at most that norm."""

    def __init__(self, layout: Layout, guide: Guide, clip: float | None = None) -> None:
        self._layout, self.guide, self.clip = layout, guide, clip
        self._entries = {n: e for n, e in travelling(layout).items() if not clip or e.role == "parameter"}
        self._pieces = {name: list(self._pieces_of(name, entry)) for name, entry in self._entries.items()}

    def encode(self, changes: Weights, published: Weights, weight: float) -> Vector:
        """The parameters' `changes` become the residual: what the sum will lack of them."""
        parts: defaultdict[str, list[Tensor]] = defaultdict(list)
        energies: list[float] = []
        norms = {name: norm_of(changes[name].float()) for name in self._entries if name in changes}
        for name in (name for name, norm in norms.items() if not math.isfinite(norm)):
            raise DivergedError(f"{name} is no longer finite")
        if self.clip:
            weight = min(1.0, _CLIPPED_AIM * self.clip / (math.hypot(*norms.values()) or 1.0))
        for name, entry in self._entries.items():
            change = changes.get(name)
            if entry.role == "buffer" and change is not None:
                change = change.double() - published[name].double()
            matrix = (torch.zeros(entry.shape) if change is None else change).view(sides_of(entry))
            if name in self.guide.bases:
                left, right = self.guide.directions(name)
                values = [(matrix @ right).T, left.T @ matrix]
                energies += (torch.cat(values, 1).double().square().sum(1) * weight**2 / 2).tolist()
            else:
                values = [matrix.view(1, -1)]
                energies.append((weight * norm_of(matrix.float())) ** 2)
            sent = []
            for piece, side in zip(self._pieces[name], values):
                parts[piece.part].append((whole := piece.rounded(side * weight)).reshape(-1))
                sent.append((whole * piece.steps.to(whole.dtype) / weight).float())
            if len(sent) == 2:
                along, across = _factors(sent[0], sent[1], left, right)
                matrix.addmm_(along.T, across, alpha=-1.0)
            elif sent and entry.role == "parameter":
                matrix.sub_(sent[0].view(matrix.shape))
        magnitudes = {piece.part: piece.magnitude for pieces in self._pieces.values() for piece in pieces}
        vector = {
            part: Part(
                magnitudes[part], torch.cat([whole.to(_lane(magnitudes[part])) for whole in wholes]).numpy()
            )
            for part, wholes in parts.items()
        }
        return (
            self._within_norm(vector) if self.clip else {**vector, _ENERGIES: Part.of_reals(energies, REAL)}
        )

    def mean(self, total: Mapping[str, Part], weight: float) -> Iterator[tuple[str, list[Tensor]]]:
        """For each tensor that was sent: its change, or its two projections."""
        taken: defaultdict[str, int] = defaultdict(int)
        for name, pieces in self._pieces.items():
            sides = []
            for part, magnitude, shape, steps in pieces:
                start, taken[part] = taken[part], taken[part] + math.prod(shape)
                if (
                    part not in total
                    or total[part].magnitude != magnitude
                    or len(total[part].values) < taken[part]
                ):
                    raise MalformedError("it is not laid out as this round's guide says")
                whole = torch.from_numpy(total[part].values[start : taken[part]].astype(np.float64))
                sides.append(whole.view(shape) * (steps / weight))
            if sides:
                yield name, sides

    def as_update(
        self, mean: Mapping[str, list[Tensor]], published: Weights
    ) -> list[tuple[Encoded, tuple[int, ...]]]:
        tensors = []
        for name, sides in mean.items():
            entry = self._entries[name]
            if len(sides) == 2:
                factors = _factors(sides[0].float(), sides[1].float(), *self.guide.directions(name))
                tensors.append((Encoded(name, "product", product.encode(*factors)), entry.shape))
                continue
            values = sides[0].view(entry.shape)
            if entry.role == "buffer":
                values = values + published[name].double()
                values = values if entry.dtype.is_floating_point else values.round()
                values = values.clamp(min=0) if name.endswith("running_var") else values
            tensors.append((Encoded(name, "none", raw.encode(values.to(entry.dtype))), entry.shape))
        return tensors

    def next_guide(self, total: Mapping[str, Part], devices: int, mean: Mapping[str, list[Tensor]]) -> Guide:
        guide, generator = self.guide, torch.Generator().manual_seed(devices)
        counts = [max(1, guide.plan.rank_for(entry)) for entry in self._entries.values()]
        sums = np.array([float(value) for value in total[_ENERGIES].reals] if _ENERGIES in total else [])
        if len(sums) != sum(counts) or sums.min(initial=0) < 0:
            raise MalformedError("its sums of squares are impossible")
        energies = dict(zip(self._entries, np.split(sums / devices, np.cumsum(counts))))
        bases = dict(guide.bases)
        for name in (name for name in guide.bases if name in mean):
            left, right = (basis_along(side.T, generator) for side in mean[name])
            bases[name] = left, right
            if guide.energies is None:  # random directions have an even share, and the next ones will not
                whole = energies[name].mean() * 2 / sum(1 / side for side in sides_of(self._entries[name]))
                energies[name] = whole / 4 / np.arange(1, len(left) + 1)
            # A direction that has had nothing may be another by the next round.
            energies[name] = np.maximum(energies[name], 1e-4 * energies[name].max())
        return Guide(guide.plan, {name: each.astype(np.float32) for name, each in energies.items()}, bases)

    def _pieces_of(self, name: str, entry: Entry) -> Iterator[_Piece]:
        """None for a tensor that did not change last time. If it has now, its energy brings it back."""
        if self.clip:
            yield _Piece(
                "whole", _CLIPPED.magnitude, (1, entry.size), torch.tensor([[self._clipped_step]]).double()
            )
            return
        rank, energies = self.guide.plan.rank_for(entry), self.guide.energies
        part = "buffers" if entry.role == "buffer" else "whole"
        part = "projected" if rank else "exact" if self.guide.plan.exact else part
        magnitude, reach = _ROUNDINGS[part] if energies else _FIRST_PROJECTED if rank else _FIRST_OTHERS
        for length in sides_of(entry) if rank else [entry.size]:
            typical = np.sqrt(energies[name].astype(np.float64) / length) if energies else np.ones(rank or 1)
            if typical.min() > 1e-30:
                steps = torch.from_numpy(typical * reach / 2**magnitude)[:, None]
                yield _Piece(part, magnitude, (rank or 1, length), steps)

    @property
    def _clipped_step(self) -> float:
        assert self.clip
        return float(np.float32(self.clip / _CLIPPED_STEPS / math.sqrt(self._layout.parameter_count)))

    def _within_norm(self, vector: Vector) -> Vector:
        """Rounding can lengthen it, so the whole numbers themselves are held to the bound."""
        assert self.clip
        values, most = vector["whole"].values.astype(np.int64), int((self.clip / self._clipped_step) ** 2) - 1
        while (squares := int(np.square(values).sum())) > most:
            values = np.trunc(values * math.sqrt(most / squares)).astype(np.int64)
        return {"whole": Part(_CLIPPED.magnitude, values)}


def half_of(residual: Weights) -> Weights:
    """A device trains from the replica plus this, and adds the other half afterwards.

    Shared bases never turn to what is peculiar to one device, and a start from all of that leads it astray.
    """
    return {name: tensor / 2 for name, tensor in residual.items()}


def projection_for(layout: Layout, recipe: AnyRecipe, guide: Path | None) -> Projection:
    if recipe.privacy and recipe.privacy.noise_level == "device":
        return Projection(layout, Guide(Plan(0, False), None, {}), recipe.privacy.clip)
    if guide:
        return Projection(layout, Guide.load(layout, guide.read_bytes()))
    return Projection(layout, Guide.first(layout, Plan.of(layout, recipe.compression)))


def _factors(along: Tensor, across: Tensor, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """From A' and B. The first that it gives, transposed, times the second is the matrix."""
    return torch.cat([along, left.T]), torch.cat([right.T, across - (left.T @ along.T) @ right.T])


def _lane(magnitude: int) -> torch.dtype:
    return torch.int16 if magnitude < 16 else torch.int64
