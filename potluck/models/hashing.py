"""A model's hash, which is part of the protocol. It guards against drift, not against an enemy."""

from __future__ import annotations

from typing import Any, Mapping

import xxhash
from numpy.typing import NDArray

HASH_BYTES = 16


def hash_arrays(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    digest = xxhash.xxh3_128()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {','.join(map(str, array.shape))}\n".encode())
        digest.update(array.reshape(-1).view("uint8").data)
    return digest.digest()
