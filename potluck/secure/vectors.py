"""Whole numbers in named parts, and their sums modulo a power of two."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any, Dict, Iterable, Mapping, NamedTuple

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from potluck.errors import MalformedError
from protos.v1.device_pb2 import SumForm, SumValues

_WIDEST = 256
_AT_ONCE = 1 << 18  # values, which then stay in the processor's cache


class Shape(NamedTuple):
    length: int
    magnitude: int  # each value of one device is below 2 ** magnitude, on either side of 0


class Part(NamedTuple):
    magnitude: int
    values: NDArray[Any]  # of Python's own integers, where 64 bits are too few

    @classmethod
    def of_reals(cls, values: Iterable[float | Fraction], magnitude: int) -> Part:
        """In fixed point. What does not fit is clipped."""
        unit, most = _unit(magnitude), 2**magnitude - 1
        whole = (round(Fraction(value) * unit) if math.isfinite(value) else most for value in values)
        return cls(magnitude, np.array([max(-most, min(most, value)) for value in whole], object))

    @property
    def reals(self) -> list[Fraction]:
        return [Fraction(int(value), _unit(self.magnitude)) for value in self.values]


def _unit(magnitude: int) -> int:
    return 1 << magnitude * 2 // 5


Vector = Dict[str, Part]
Form = Dict[str, Shape]


def form_of(vector: Mapping[str, Part]) -> Form:
    return {name: Shape(len(part.values), part.magnitude) for name, part in vector.items()}


def form_to_wire(form: Form) -> SumForm:
    return SumForm(parts=[SumForm.Part(name=name, **form[name]._asdict()) for name in sorted(form)])


def form_from_wire(wire: SumForm) -> Form:
    if not all(0 < part.magnitude <= _WIDEST for part in wire.parts):
        raise MalformedError("its values have an impossible width")
    return {part.name: Shape(part.length, part.magnitude) for part in wire.parts}


class Residues:
    """A vector modulo powers of two that leave room for so many devices' values, so no sum wraps around."""

    def __init__(self, form: Form, devices: int) -> None:
        self.form = dict(sorted(form.items()))
        self._bits = {name: _bits(shape, devices) for name, shape in self.form.items()}
        self._lanes = {name: np.zeros(s.length, _lane(self._bits[name])) for name, s in self.form.items()}

    @staticmethod
    def packed_size(form: Form, devices: int) -> int:
        return sum(_packed_size(shape.length, _bits(shape, devices)) for shape in form.values())

    def add(self, vector: Mapping[str, Part]) -> None:
        """A part that it lacks counts as zeros."""
        for name, lanes in self._lanes.items():
            if name in vector:
                lanes += vector[name].values.astype(lanes.dtype)

    def add_mask(self, seed: bytes, sign: int) -> None:
        """ChaCha20's stream. Each seed is for one mask, so the nonce can be fixed."""
        stream = Cipher(algorithms.ChaCha20(seed, bytes(16)), None).encryptor()
        for name, lanes in self._lanes.items():
            width = self._bits[name] // 8 if lanes.dtype == object else lanes.itemsize
            for start in range(0, len(lanes), _AT_ONCE):
                some = lanes[start : start + _AT_ONCE]
                mask = _from_bytes(stream.update(bytes(width * len(some))), width, lanes.dtype)
                (np.add if sign > 0 else np.subtract)(some, mask, out=some)

    def add_packed(self, content: bytes) -> None:
        sizes = [_packed_size(len(lanes), self._bits[name]) for name, lanes in self._lanes.items()]
        if len(content) != sum(sizes):
            raise MalformedError("it has another length than the sum")
        rest = memoryview(content)
        for (name, lanes), size in zip(self._lanes.items(), sizes):
            lanes += _unpack(rest[:size], len(lanes), self._bits[name], lanes.dtype)
            rest = rest[size:]

    def packed(self) -> bytes:
        return b"".join(_pack(lanes, self._bits[name]) for name, lanes in self._lanes.items())

    def signed(self) -> Vector:
        vector = {}
        for name, lanes in self._lanes.items():
            bits = self._bits[name]
            if lanes.dtype == object:
                values = (lanes + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)
            else:
                spare = 8 * lanes.itemsize - bits
                values = (lanes << lanes.dtype.type(spare)).view(f"<i{lanes.itemsize}") >> spare
            vector[name] = Part(self.form[name].magnitude, values)
        return vector


def dump_vector(vector: Vector, devices: int = 1) -> bytes:
    """With no mask, for a file on the machine that has it."""
    residues = Residues(form_of(vector), devices)
    residues.add(vector)
    wire = SumValues(form=form_to_wire(residues.form), devices=devices, packed=residues.packed())
    return wire.SerializeToString()


def load_vector(content: bytes) -> tuple[Vector, int]:
    """With the number of devices that it is the sum of."""
    try:
        wire = SumValues.FromString(content)
    except DecodeError:
        raise MalformedError("it is no vector") from None
    residues = Residues(form_from_wire(wire.form), wire.devices)
    residues.add_packed(wire.packed)
    return residues.signed(), wire.devices


def _bits(shape: Shape, devices: int) -> int:
    bits = int(2 * (2**shape.magnitude - 1) * devices).bit_length()
    return bits if bits <= 16 else -(-bits // 8) * 8


def _lane(bits: int) -> np.dtype[Any]:
    return np.dtype(next((f"<u{size}" for size in (1, 2, 4, 8) if bits <= 8 * size), object))


def _packed_size(length: int, bits: int) -> int:
    return -(-length * bits // 8)


def _from_bytes(content: bytes | memoryview, width: int, lane: np.dtype[Any]) -> NDArray[Any]:
    if lane == np.dtype(object):
        starts = range(0, len(content), width)
        return np.array([int.from_bytes(content[at : at + width], "little") for at in starts], object)
    if width == lane.itemsize:
        return np.frombuffer(content, lane)
    rows = np.frombuffer(content, np.uint8).reshape(-1, width)
    return np.pad(rows, ((0, 0), (0, lane.itemsize - width))).view(lane).ravel()


def _pack(lanes: NDArray[Any], bits: int) -> bytes:
    if lanes.dtype == object:
        return b"".join((value % 2**bits).to_bytes(bits // 8, "little") for value in lanes)
    rows = lanes.view(np.uint8).reshape(len(lanes), lanes.itemsize)
    if bits % 8 == 0:
        return rows[:, : bits // 8].tobytes()
    return np.packbits(np.unpackbits(rows, 1, bits, "little"), bitorder="little").tobytes()


def _unpack(content: memoryview, length: int, bits: int, lane: np.dtype[Any]) -> NDArray[Any]:
    if bits % 8 == 0:
        return _from_bytes(content, bits // 8, lane)
    digits = np.unpackbits(np.frombuffer(content, np.uint8), count=length * bits, bitorder="little")
    return np.packbits(digits.reshape(length, bits), 1, "little").view(lane).ravel()
