"""A message's content as it travels: an envelope, and apart from it the large arrays that may be a model."""

from __future__ import annotations

import io
import json
import math
from typing import Any, Dict, Mapping, NamedTuple

import numpy as np
import xxhash
import zstandard
from flwr.app import Array, ArrayRecord, Error, RecordDict
from flwr.common import serde
from flwr.common.serde_utils import error_from_proto, error_to_proto
from flwr.proto.message_pb2 import Message as Wire
from numpy.typing import NDArray

from potluck.job.flower_app import LARGEST_MESSAGE
from potluck.models.hashing import hash_arrays

Arrays = Dict[str, NDArray[Any]]
_SMALLEST_MODEL = 32_000  # bytes; less crosses a home link within a round trip


class Model(NamedTuple):
    """The float matrices of one ArrayRecord. Vectors stay exact, since some are variances."""

    record: str
    arrays: Arrays

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.arrays.items()}

    @property
    def hash(self) -> str:
        return hash_arrays(self.arrays).hex()


class Envelope(NamedTuple):
    body: RecordDict | Error
    record: str
    holes: dict[str, str]  # the arrays of that record that it lacks, each with its dtype
    delta: bytes

    def filled(self, arrays: Mapping[str, NDArray[Any]]) -> RecordDict:
        assert isinstance(self.body, RecordDict)
        for name, dtype in self.holes.items():
            whole = Array(arrays[name].astype(dtype, copy=False))
            self.body.array_records[self.record][name].data = whole.data
        return self.body


def model_in(content: RecordDict) -> Model:
    """With no arrays if there is none."""
    found = [Model("", {})]
    for key, record in content.array_records.items():
        views = {name: _view(array) for name, array in record.items()}
        found.append(Model(key, {name: view for name, view in views.items() if view is not None}))
    largest = max(found, key=lambda model: size_of(model.arrays))
    return largest if size_of(largest.arrays) >= _SMALLEST_MODEL else found[0]


def size_of(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays.values())


def fingerprint(content: RecordDict, model: Model) -> str:
    """Of the content as the app gave it, however it travels."""
    return xxhash.xxh3_128(_serialised(content, model.record, model.arrays) + model.hash.encode()).hexdigest()


def seal(
    body: RecordDict | Error, record: str = "", holes: Arrays | None = None, delta: bytes = b""
) -> bytes:
    wire = _serialised(body, record, holes or {})
    dtypes = {name: array.dtype.name for name, array in (holes or {}).items()}
    return framed({"record": record, "holes": dtypes, "size": len(wire)}, wire + delta)


def unseal(blob: bytes) -> Envelope:
    header, rest = unframed(blob)
    wire = Wire.FromString(rest[: header["size"]])
    body = (
        error_from_proto(wire.error) if wire.HasField("error") else serde.recorddict_from_proto(wire.content)
    )
    return Envelope(body, header["record"], header["holes"], rest[header["size"] :])


def plain_size(blob: bytes) -> int:
    return zstandard.frame_content_size(blob)


def framed(header: Mapping[str, Any], rest: bytes) -> bytes:
    if len(rest) > LARGEST_MESSAGE:
        raise ValueError(f"a message takes at most {LARGEST_MESSAGE:,} bytes")
    return zstandard.compress(json.dumps(header, separators=(",", ":")).encode() + b"\n" + rest, 1)


def unframed(blob: bytes) -> tuple[dict[str, Any], bytes]:
    if not 0 <= plain_size(blob) <= LARGEST_MESSAGE + 2**24:
        raise ValueError("it is too large")
    header, _, rest = zstandard.decompress(blob).partition(b"\n")
    return json.loads(header), rest


def _serialised(body: RecordDict | Error, record: str, holes: Arrays) -> bytes:
    if isinstance(body, Error):
        return Wire(error=error_to_proto(body)).SerializeToString()
    if holes:
        emptied = {
            name: Array(array.dtype, array.shape, array.stype, b"") if name in holes else array
            for name, array in body.array_records[record].items()
        }
        body = RecordDict({**body, record: ArrayRecord(emptied)})
    return Wire(content=serde.recorddict_to_proto(body)).SerializeToString(deterministic=True)


def _view(array: Array) -> NDArray[Any] | None:
    """From its bytes, since a legacy client's arrays state neither shape nor dtype."""
    if not array.data.startswith(np.lib.format.magic(1, 0)):
        return None
    (file := io.BytesIO(array.data)).seek(np.lib.format.MAGIC_LEN)
    try:
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
        if (
            sum(side > 1 for side in shape) < 2
            or not math.prod(shape)
            or dtype.str[1:] not in ("f2", "f4", "f8")
        ):
            return None
        values = np.frombuffer(array.data, dtype, offset=file.tell())
        return np.ascontiguousarray(values.reshape(shape, order="F" if fortran else "C"), dtype.name)
    except ValueError:
        return None
