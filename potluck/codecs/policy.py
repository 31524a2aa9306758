"""Which codec each parameter gets, and how many bytes."""

from __future__ import annotations

import math
from typing import Iterator, Mapping, NamedTuple

import numpy as np
import torch
from torch import Tensor

from potluck.codecs import int8, lowrank, raw, rows, topk
from potluck.errors import DivergedError
from potluck.models.weights import norm_of

DEFAULT_RATIO = 350.0
# Unless a ratio is asked for, nothing is squeezed below this: it crosses a home link within one
# round trip, so fewer bytes would cost accuracy and save no time.
_SMALLEST_BUDGET = 8000
_TINY_TENSOR, _SMALL_TENSOR = 128, 1024
_SMALL_LEVELS = 7
_HEADER_BYTES = 32
# Outside these, squares and scales leave the range of float32.
_NEGLIGIBLE, _HUGE = 1e-18, 1e15


class Encoded(NamedTuple):
    name: str
    codec: str
    payload: bytes


def encode_parameters(
    differences: Mapping[str, Tensor], codec: str, ratio: float | None, seed: int
) -> Iterator[Encoded]:
    """Tensors that did not change are left out."""
    norms = {name: _checked_norm(name, tensor) for name, tensor in differences.items()}
    changed = {name: tensor for name, tensor in differences.items() if norms[name]}
    values = sum(tensor.numel() for tensor in differences.values())
    budget = 4 * values / ratio if ratio else max(4 * values / DEFAULT_RATIO, _SMALLEST_BUDGET)
    if codec == "none":
        return (Encoded(name, "none", raw.encode(tensor)) for name, tensor in changed.items())
    if codec == "coarse":
        return (_coarse(name, tensor) for name, tensor in changed.items())
    if codec == "int8" or (codec == "auto" and values <= budget):
        return (Encoded(name, "int8", int8.encode(tensor)) for name, tensor in changed.items())
    return _within_budget(changed, norms, codec, budget, torch.Generator().manual_seed(seed))


def _checked_norm(name: str, tensor: Tensor) -> float:
    """0 if it has not changed."""
    if _NEGLIGIBLE * max(1e3, math.sqrt(tensor.numel())) < (norm := norm_of(tensor)) < _HUGE:
        return norm  # as nearly always, which spares a second pass
    if not tensor.numel():
        return 0.0
    lowest, highest = (float(end) for end in tensor.aminmax())
    if not (lowest > -_HUGE and highest < _HUGE):
        raise DivergedError(f"{name} is no longer finite")
    peak = max(-lowest, highest)
    return min(max(norm, peak), _HUGE) if peak > _NEGLIGIBLE else 0.0


def _coarse(name: str, tensor: Tensor) -> Encoded:
    """Every value, in steps as large as a typical one: about 2 bits each, for a few passes over them."""
    if tensor.numel() <= _TINY_TENSOR:
        return Encoded(name, "none", raw.encode(tensor))
    peak = tensor.abs().max()
    typical = float((tensor / peak).norm()) / math.sqrt(tensor.numel())
    return Encoded(name, "int8", int8.encode(tensor, min(127, round(1 / typical))))


def _within_budget(
    tensors: Mapping[str, Tensor],
    norms: Mapping[str, float],
    codec: str,
    budget: float,
    generator: torch.Generator,
) -> Iterator[Encoded]:
    left = budget - _HEADER_BYTES * len(tensors)
    large, places = {}, {}
    for name, tensor in tensors.items():
        if tensor.numel() <= _SMALL_TENSOR or (tensor.dim() < 2 and tensor.numel() < budget / 16):
            payload = int8.encode(tensor, _SMALL_LEVELS)
            left -= len(payload)
            yield Encoded(name, "int8", payload)
        elif codec != "topk" and tensor.size(-1) > 1 and (changed := rows.changed_rows(tensor)) is not None:
            large[name], places[name] = tensor[changed], rows.encode_places(changed)
            left -= len(places[name])
        else:
            large[name] = tensor
    if not large:
        return
    bits_per_value = 8 * max(left, budget / 4) / sum(tensor.numel() for tensor in large.values())

    matrices = {}
    for name, tensor in large.items():
        if codec == "topk" or len(tensor) in (1, tensor.numel()):
            yield Encoded(name, "topk", topk.encode(tensor, topk.share_for(bits_per_value), generator))
        else:
            matrices[name] = tensor
    if matrices:
        bits = bits_per_value * sum(tensor.numel() for tensor in matrices.values())
        ranks = _most_ranks(matrices, norms, bits)
        spectra = {name: lowrank.Spectrum(t, ranks[name], generator) for name, t in matrices.items()}
        for one in _share_out(spectra, bits):
            yield Encoded(one.name, "rows", places[one.name] + one.payload) if one.name in places else one


def _most_ranks(matrices: Mapping[str, Tensor], norms: Mapping[str, float], bits: float) -> dict[str, int]:
    """How many directions to look for in each: more where one is cheap and there is much to remove."""
    sides = {name: len(tensor) + tensor.numel() // len(tensor) for name, tensor in matrices.items()}
    claims = {name: math.sqrt(norms[name] / sides[name] ** 0.5) for name in matrices}
    # A direction costs 2 or 3 bits a value. The margin lets a tensor take more than its share.
    each = 0.45 * bits / sum(claims[name] * sides[name] for name in matrices)
    return {name: int(each * claim) + 8 for name, claim in claims.items()}


def _share_out(spectra: Mapping[str, lowrank.Spectrum], bits: float) -> list[Encoded]:
    """Encodes at the step that the estimate gives, and corrects for what zstd makes of it."""
    aim = 0.93 * bits  # zstd takes a few percent more than the estimate
    for _ in range(4):
        step = _step_for(list(spectra.values()), aim)
        encoded = [Encoded(name, "lowrank", spectrum.encode(step)) for name, spectrum in spectra.items()]
        used = 8 * sum(len(tensor.payload) for tensor in encoded)
        if 0.92 * bits <= used <= bits:
            break
        aim *= 0.97 * bits / used
    return encoded


def _step_for(spectra: list[lowrank.Spectrum], bits: float) -> float:
    coarse = max(spectrum.strongest for spectrum in spectra)
    fine, directions = coarse * 1e-6, np.concatenate([spectrum.directions for spectrum in spectra])
    first = np.concatenate([np.arange(len(spectrum.directions)) == 0 for spectrum in spectra])
    for _ in range(12):
        middle = math.sqrt(fine * coarse)
        each, worthwhile = lowrank.costs(directions, middle)
        if each[worthwhile | first].sum() > bits:
            fine = middle
        else:
            coarse = middle
    return coarse
