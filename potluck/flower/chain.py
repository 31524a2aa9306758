"""The model that devices hold. A chain of links builds it: one exact snapshot, then deltas."""

from __future__ import annotations

import hashlib
from typing import Collection, Mapping, NamedTuple

import numpy as np
import safetensors.numpy
import torch

from potluck.codecs.delta import apply_delta, encode_delta, read_delta
from potluck.flower.content import Arrays, framed, unframed
from potluck.job.spec import CompressionSpec
from potluck.models.layout import Entry, Layout, Weights

_SNAPSHOT, _DELTA = b"S", b"D"


class Blob(NamedTuple):
    digest: str
    content: bytes

    @classmethod
    def of(cls, content: bytes) -> Blob:
        return cls(hashlib.sha256(content).hexdigest(), content)


def layout_for(shapes: Mapping[str, tuple[int, ...]], lossy: Collection[str]) -> Layout:
    return Layout(
        entries={
            name: Entry(shape=shape, role="parameter" if name in lossy else "buffer", dtype_name="float32")
            for name, shape in shapes.items()
        }
    )


def tensors_of(arrays: Arrays) -> Weights:
    """Copies."""
    return {name: torch.from_numpy(array.astype(np.float32)) for name, array in arrays.items()}


def snapshot_of(arrays: Arrays) -> Blob:
    return Blob.of(_SNAPSHOT + safetensors.numpy.save(arrays))


class Chained:
    """The same bits wherever the same links have been followed."""

    def __init__(self) -> None:
        self.arrays: Arrays = {}
        self.link = ""

    def follow(self, link: Blob) -> None:
        kind, rest = link.content[:1], link.content[1:]
        if kind == _SNAPSHOT:
            self.arrays = dict(sorted(safetensors.numpy.load(rest).items()))
        else:
            header, delta = unframed(rest)
            if header["previous"] != self.link:
                raise ValueError("the delta is for another model")
            layout, weights = self._opened(header["exact"])
            apply_delta(layout, weights, read_delta(layout, delta, 0))
            self.arrays = {name: tensor.numpy() for name, tensor in weights.items()}
        self.link = link.digest

    def delta_to(self, leader: Arrays, lossy: Collection[str], compression: CompressionSpec) -> Blob:
        """Whatever the codec drops is still in the next difference."""
        exact = [place for place, name in enumerate(self.arrays) if name not in lossy]
        layout, weights = self._opened(exact)
        changes = layout.changes(weights, tensors_of({name: leader[name] for name in weights}).items())
        delta = encode_delta(layout, changes, 0, compression.codec, compression.ratio, int(self.link[:8], 16))
        return Blob.of(_DELTA + framed({"previous": self.link, "exact": exact}, delta))

    def _opened(self, exact: list[int]) -> tuple[Layout, Weights]:
        lossy = {name for place, name in enumerate(self.arrays) if place not in exact}
        weights = {n: torch.from_numpy(np.require(a, np.float32, "W")) for n, a in self.arrays.items()}
        return layout_for({name: array.shape for name, array in self.arrays.items()}, lossy), weights
