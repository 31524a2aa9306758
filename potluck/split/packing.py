"""Activations, labels and gradients as messages."""

from __future__ import annotations

import math

from torch import Tensor

from potluck.codecs import int8, raw
from potluck.errors import DivergedError, MalformedError, PotluckError
from potluck.models.layout import Entry, dtype_name
from potluck.text import printable
from potluck.transport.direct import LARGEST_MESSAGE
from potluck.units import format_size
from protos.v1.split_pb2 import PackedTensor

CODECS = ("none", "int8")
_TYPES = (
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
)
_LARGEST = LARGEST_MESSAGE // 2  # a request holds labels too


def pack(tensor: object, codec: str, what: str) -> PackedTensor:
    """`what` names the tensor in errors. Whole numbers always travel as they are."""
    if not isinstance(tensor, Tensor):
        raise PotluckError(f"{what} must be one tensor, not a {type(tensor).__name__}.")
    if tensor.nbytes > _LARGEST:
        raise PotluckError(
            f"{what} take {format_size(tensor.nbytes)}, and {format_size(_LARGEST)} can be sent. "
            "Use smaller batches, or another cut."
        )
    check_finite(tensor, what)
    plain = tensor.detach().cpu()
    if codec == "int8" and plain.is_floating_point() and plain.numel():
        payload = int8.encode(plain.float().reshape(-1))
    else:
        codec, payload = "none", raw.encode(plain)
    return PackedTensor(shape=plain.shape, dtype=dtype_name(plain.dtype), codec=codec, payload=payload)


def unpack(packed: PackedTensor, what: str) -> Tensor:
    entry = Entry(shape=tuple(packed.shape), role="buffer", dtype_name=packed.dtype)
    try:
        if packed.dtype not in _TYPES or packed.codec not in CODECS:
            raise MalformedError(f"this version has no {printable(f'{packed.dtype} as {packed.codec}', 60)}")
        if (
            math.prod(side or 1 for side in entry.shape[:64]) * entry.dtype.itemsize > _LARGEST
            or entry.shape[64:]
        ):
            raise MalformedError("their shape is too large")
        decode = int8.decode if packed.codec == "int8" else raw.decode
        tensor = decode(packed.payload, entry).to(entry.dtype)
    except MalformedError as error:
        raise MalformedError(f"{what} cannot be read: {error}.") from None
    check_finite(tensor, what)
    return tensor


def check_finite(tensor: Tensor, what: str) -> None:
    values = tensor.detach().coalesce().values() if tensor.is_sparse else tensor.detach()
    # A finite sum settles it, in a tenth of the time that looking at each value takes.
    if values.is_floating_point() and not (values.sum().isfinite() or values.isfinite().all()):
        raise DivergedError(f"{what} hold NaN or infinity. Check the batch, or lower the learning rate.")
