"""The parts that payloads are made of: a fixed head, then entropy-coded bytes."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
import zstandard
from numpy.typing import NDArray

from potluck.errors import MalformedError

# Quantised values hold no repeats worth matching, so steer zstd towards its Huffman stage alone.
_PARAMETERS = zstandard.ZstdCompressionParameters(
    strategy=zstandard.STRATEGY_FAST, window_log=17, hash_log=6, search_log=1, min_match=7
)


def pack(*parts: NDArray[Any]) -> bytes:
    """One zstd frame. Each part starts a block, and so gets a code table of its own."""
    compressor = zstandard.ZstdCompressor(compression_params=_PARAMETERS)
    stream = compressor.compressobj(size=sum(part.nbytes for part in parts))
    pieces = []
    for part in parts:
        pieces += [stream.compress(part.tobytes()), stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)]
    return b"".join([*pieces, stream.flush()])


def unpack(frame: bytes, size: int) -> NDArray[np.uint8]:
    """Exactly `size` bytes. A frame that claims any other size is refused before it is expanded."""
    try:
        if zstandard.frame_content_size(frame) != size:
            raise MalformedError("its decoded size does not match its shape")
        content = zstandard.ZstdDecompressor().decompress(frame, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise MalformedError(f"its compressed bytes are damaged ({error})") from None
    return np.frombuffer(content, np.uint8)


def split_head(head: struct.Struct, payload: bytes) -> tuple[tuple[Any, ...], bytes]:
    if len(payload) < head.size:
        raise MalformedError("its payload is cut short")
    return head.unpack_from(payload), payload[head.size :]
