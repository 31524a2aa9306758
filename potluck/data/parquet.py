"""Parquet, with the class names and the images of Hugging Face data sets."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from potluck.data.dataset import CHUNK_BYTES
from potluck.data.options import Options
from potluck.data.table import Batch, Table
from potluck.errors import PotluckError, first_line


def open_parquet(path: Path, _options: Options) -> Table:
    try:
        schema = pq.read_schema(path)
    except pa.ArrowException as error:
        raise PotluckError(
            f"it is cut short, or is not Parquet ({first_line(error)}). Copy it again."
        ) from None
    declared = _declared_names(schema)

    def batches() -> Iterator[Batch]:
        start = 1
        # A buffer makes it read a row group page by page, not whole.
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            for number in range(file.num_row_groups):
                group = file.metadata.row_group(number)
                row_bytes = max(8 * len(schema), group.total_byte_size // max(1, group.num_rows))
                for batch in file.iter_batches(
                    max(1, min(CHUNK_BYTES // row_bytes, 8192)), [number], use_threads=False
                ):
                    columns = [_named(c, declared.get(name)) for name, c in zip(schema.names, batch.columns)]
                    yield np.arange(start, start := start + len(batch)), columns

    images = next((field.name for field in schema if _is_image(field.type)), None)
    return Table(path.name, schema.names, batches, class_names=declared, images=images)


def _declared_names(schema: Any) -> dict[str, list[str]]:
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {key: [*map(str, about["names"])] for key, about in features.items() if "names" in about}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


def _named(column: Any, names: list[str] | None) -> Any:
    """Such a data set marks a row with no label by -1."""
    if not (names and pa.types.is_integer(column.type)):
        return column
    return pa.array(
        [names[n] if n is not None and 0 <= n < len(names) else None for n in column.to_pylist()], pa.string()
    )


def _is_image(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))
