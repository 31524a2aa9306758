"""A whole delta: what a device uploads, and what takes the published model to its next version.

It holds differences for parameters and new values for buffers. A tensor that is absent is unchanged.
"""

from __future__ import annotations

import io
import struct
from typing import BinaryIO, Callable, Iterable, Iterator, TypeVar, Union

from google.protobuf.message import DecodeError, Message
from torch import Tensor

from potluck.codecs import int8, lowrank, product, raw, rows, topk
from potluck.codecs.policy import Encoded, encode_parameters
from potluck.errors import DivergedError, MalformedError
from potluck.models.layout import Entry, Layout, Weights
from potluck.text import printable
from protos.v1.tensors_pb2 import DeltaHeader, TensorHeader

_MAGIC = b"PLD1"  # the last byte is the format's version
_LENGTH = struct.Struct("<H")
Change = Union[Tensor, lowrank.Factors, rows.Rows]
_DECODERS: dict[str, Callable[[bytes, Entry], Change]] = {
    "none": raw.decode,
    "int8": int8.decode,
    "lowrank": lowrank.decode,
    "product": product.decode,
    "rows": rows.decode,
    "topk": topk.decode,
}
_Header = TypeVar("_Header", bound=Message)


def encode_delta(
    layout: Layout, changes: Weights, base_version: int, codec: str, ratio: float | None = None, seed: int = 0
) -> bytes:
    parameters = {name: t for name, t in changes.items() if layout.entries[name].role == "parameter"}
    tensors = list(encode_parameters(parameters, codec, ratio, seed))
    for name in [name for name in changes if name not in parameters]:
        if not (layout.entries[name].unbounded or changes[name].isfinite().all()):
            raise DivergedError(f"{name} is no longer finite")
        tensors.append(Encoded(name, "none", raw.encode(changes[name])))
    return frame_delta(base_version, [(tensor, layout.entries[tensor.name].shape) for tensor in tensors])


def frame_delta(base_version: int, tensors: list[tuple[Encoded, tuple[int, ...]]]) -> bytes:
    parts = [_MAGIC, _framed(DeltaHeader(base_version=base_version, tensor_count=len(tensors)))]
    for (name, codec, payload), shape in tensors:
        parts += [
            _framed(TensorHeader(name=name, shape=shape, codec=codec, payload_size=len(payload))),
            payload,
        ]
    return b"".join(parts)


def decode_delta(
    layout: Layout, source: bytes | BinaryIO, base_version: int, role: str | None = None
) -> Iterator[tuple[str, Tensor]]:
    """The same bits on every machine."""
    for name, change in read_delta(layout, source, base_version, role):
        yield name, change if isinstance(change, Tensor) else change.values()


def add_changes(total: Weights, changes: Iterable[tuple[str, Change]], alpha: float) -> None:
    """Quicker than `apply_delta`, for sums that no other machine has to repeat."""
    for name, change in changes:
        if isinstance(change, Tensor):
            total[name].add_(change, alpha=alpha)
        else:
            change.add_to(total[name], alpha)


def read_delta(
    layout: Layout, source: bytes | BinaryIO, base_version: int, role: str | None = None
) -> Iterator[tuple[str, Change]]:
    """One tensor at a time, or only those of one `role`. Nothing larger than `layout` says is allocated."""
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    if file.read(len(_MAGIC)) != _MAGIC:
        raise MalformedError("it is not a delta in a format that this version reads")
    header = _read_header(file, DeltaHeader())
    if header.base_version != base_version:
        raise MalformedError(f"it applies to model version {header.base_version}, not {base_version}")
    seen = set()
    for _ in range(header.tensor_count):
        tensor = _read_header(file, TensorHeader())
        try:
            if tensor.name in seen:
                raise MalformedError("it appears twice")
            seen.add(tensor.name)
            entry = _entry_for(layout, tensor)
            if role not in (None, entry.role):
                file.seek(tensor.payload_size, io.SEEK_CUR)
                continue
            values = _DECODERS[tensor.codec](_read(file, tensor.payload_size), entry)
        except MalformedError as error:
            raise MalformedError(f'tensor "{printable(tensor.name, 100)}": {error}') from None
        yield tensor.name, values
    if file.read(1):
        raise MalformedError("bytes follow its last tensor")


def apply_delta(layout: Layout, weights: Weights, changes: Iterable[tuple[str, Change]]) -> None:
    """The same bits on every machine."""
    for name, change in changes:
        if isinstance(change, lowrank.Factors):
            change.add_exactly(weights[name])
        elif isinstance(change, rows.Rows):
            change.add_to(weights[name], 1.0)
        elif layout.entries[name].role == "parameter":
            weights[name].add_(change)
        else:
            weights[name] = change


def residual_of(layout: Layout, changes: Weights, delta: bytes, base_version: int) -> Weights:
    """What `delta` left out of the parameters in `changes`, which it uses up."""
    residual = {name: changes[name] for name in layout.names("parameter")}
    add_changes(residual, read_delta(layout, delta, base_version, "parameter"), -1.0)
    return residual


def _entry_for(layout: Layout, tensor: TensorHeader) -> Entry:
    entry = layout.entries.get(tensor.name)
    if entry is None or entry.role == "frozen":
        raise MalformedError("the model trains no tensor of that name")
    if tuple(tensor.shape) != entry.shape:
        raise MalformedError(f"its shape is {list(tensor.shape[:8])}, not {list(entry.shape)}")
    if tensor.codec not in _DECODERS or (entry.role == "buffer" and tensor.codec != "none"):
        raise MalformedError(f'it cannot have the codec "{printable(tensor.codec, 20)}"')
    if tensor.payload_size > entry.largest_payload:
        raise MalformedError("its payload is larger than the tensor")
    return entry


def _framed(header: Message) -> bytes:
    return _LENGTH.pack(header.ByteSize()) + header.SerializeToString()


def _read_header(file: BinaryIO, header: _Header) -> _Header:
    (length,) = _LENGTH.unpack(_read(file, _LENGTH.size))
    try:
        header.ParseFromString(_read(file, length))
    except DecodeError:
        raise MalformedError("a header is damaged") from None
    return header


def _read(file: BinaryIO, size: int) -> bytes:
    content = file.read(size)
    if len(content) != size:
        raise MalformedError("it is cut short")
    return content
