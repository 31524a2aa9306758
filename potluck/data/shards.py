"""Served data as it is stored and sent: zstd over safetensors."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Iterator

import numpy as np
import safetensors
import safetensors.numpy
import zstandard

from potluck.data.dataset import CHUNK_BYTES, Dataset, Deal
from potluck.errors import Code, MalformedError, first_line

_MAGIC = b"PLS1"  # the last byte is the format's version
_LARGEST_SHARD = 1 << 30


def cut_shards(
    data: Dataset, seed: int, at_least: int = 1, most_samples: int | None = None
) -> Iterator[tuple[bytes, int]]:
    """Shuffles, and gives each shard with its number of samples."""
    shards = min(len(data), max(at_least, math.ceil(data.nbytes / CHUNK_BYTES)))
    deal, random, left = Deal(data, shards, seed), np.random.default_rng(seed), most_samples or len(data)
    for number in range(shards):
        rows = deal.rows(number)
        shard = data.take(rows).take(random.permutation(len(rows))[:left])
        content = safetensors.numpy.save({"x": shard.x, "y": shard.y})
        yield _MAGIC + zstandard.ZstdCompressor(level=1).compress(content), len(shard)
        if not (left := left - len(shard)):
            return


def read_shard(path: Path) -> Dataset:
    content = path.read_bytes()
    frame = content[len(_MAGIC) :]
    try:
        if not content.startswith(_MAGIC) or not 0 < zstandard.frame_content_size(frame) <= _LARGEST_SHARD:
            raise MalformedError(
                "a shard is in a format that this version cannot read. Upgrade Potluck.", Code.NEEDS_UPGRADE
            )
        arrays = safetensors.numpy.load(zstandard.ZstdDecompressor().decompress(frame))
        return Dataset(arrays["x"], arrays["y"])
    except (zstandard.ZstdError, safetensors.SafetensorError, KeyError) as error:
        raise MalformedError(f"a shard is damaged: {first_line(error)}") from None
