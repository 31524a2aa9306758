"""Parquet: tables of numbers, and images or text as Hugging Face data sets store them."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from potluck.data.dataset import CHUNK_BYTES
from potluck.data.images import Picture, read_pictures
from potluck.data.reading import Part, Reading, name_key
from potluck.data.tables import USUAL_LABELS, find_column, find_inputs, find_label
from potluck.data.text import read_texts
from potluck.errors import Code, PotluckError, first_line
from potluck.text import printable


def read_parquet(path: Path, reading: Reading) -> Iterator[Part]:
    try:
        # A buffer makes it read a row group page by page, not whole.
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield from _read(file, reading)
    except pa.ArrowException as error:
        raise PotluckError(
            f"it is cut short, or is not Parquet ({first_line(error)}). Copy it again."
        ) from None


def _read(file: Any, reading: Reading) -> Iterator[Part]:
    header, types = file.schema_arrow.names, file.schema_arrow.types
    keys = list(map(name_key, header))
    images = [place for place, kind in enumerate(types) if _is_image(kind)]
    unlabelled = reading.targets == "any" and not reading.label and not set(keys) & set(USUAL_LABELS)
    if (
        reading.targets == "tokens"
        or (reading.kind == "text")
        or (unlabelled and "text" in keys and not images)
    ):
        names = [header[find_column(header, name)] for name in reading.columns or ["text"]]
        rows = (row for _, batch in _batches(file, names) for row in batch.to_pylist())
        texts = ("\n".join(str(row[name] or "") for name in names) for row in rows)
        yield from read_texts((piece for text in texts if text.strip() for piece in (text, None)), reading)
        return
    label = find_label(header, [place for place, kind in enumerate(types) if _is_text(kind)], reading)
    label_name = None if label is None else header[label]
    declared = _declared_names(file, label_name) if reading.targets != "numbers" else None
    reading.declared = reading.declared or declared
    if images:
        yield from read_pictures(_pictures(file, header[images[0]], label_name, declared), reading)
        return
    reading.found("table")
    names = [header[place] for place in find_inputs(header, label, reading)]
    if reading.survey:
        places = [find_column(header, name) for name in reading.columns or () if name_key(name) in keys]
        lists = [header[place] for place in places if hasattr(types[place], "value_field")]
        first = next((batch for _, batch in _batches(file, lists)), None) if lists else None
        cells = first.slice(0, 1).to_pylist()[0].values() if first else ()
        reading.width = len(places) - len(lists) + sum(np.size(cell) for cell in cells)
    for start, batch in _batches(file, [*names, label_name or header[0]]):
        columns = [_numbers(batch.column(name), name, start) for name in names]
        x = np.concatenate(columns, axis=1) if columns else np.empty((len(batch), 0), np.float32)
        yield Part(x, _labels(batch, label_name, declared, start))


def _batches(file: Any, columns: list[str]) -> Iterator[tuple[int, Any]]:
    """Each with the number of its first row, from 1."""
    start, groups = 1, [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    for number, group in enumerate(groups):
        row_bytes = max(8 * len(columns), group.total_byte_size // max(1, group.num_rows))
        rows = max(1, min(CHUNK_BYTES // row_bytes, 8192))
        for batch in file.iter_batches(rows, [number], columns, use_threads=False):
            yield start, batch
            start += len(batch)


def _is_text(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _is_image(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _declared_names(file: Any, label: str | None) -> list[str] | None:
    try:
        features = json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        return [str(name) for name in features[label]["names"]] or None
    except (TypeError, KeyError, ValueError):
        return None


def _pictures(file: Any, image: str, label: str | None, declared: Sequence[str] | None) -> Iterator[Picture]:
    for start, batch in _batches(file, [image, *filter(None, [label])]):
        labels = _labels(batch, label, declared, start).tolist()
        for row, (cell, name) in enumerate(zip(batch.column(image).to_pylist(), labels), start):
            # A cell may name a path instead. That is never followed.
            yield Picture(f"row {row}", (cell["bytes"] if isinstance(cell, dict) else cell) or b"", name)


def _complete(column: Any, name: str, start: int) -> Any:
    if column.null_count:
        row = start + column.is_null().to_pylist().index(True)
        raise PotluckError(
            f'row {row}, column "{printable(name, 60)}": it is empty. Fill it, or remove the row.',
            Code.BAD_CELL,
        )
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _labels(batch: Any, name: str | None, declared: Sequence[str] | None, start: int) -> NDArray[Any]:
    if name is None:
        return np.zeros(len(batch), np.int64)
    labels = np.array(_complete(batch.column(name), name, start).to_pylist())
    if not (declared and labels.dtype.kind == "i"):
        return labels
    if not (known := (labels >= 0) & (labels < len(declared))).all():
        row = int(np.argmin(known))
        raise PotluckError(
            f"row {start + row} has the label {labels[row]}, which is no class. Use labelled data."
        )
    named: NDArray[Any] = np.array(declared)[labels]
    return named


def _numbers(column: Any, name: str, start: int) -> NDArray[np.float32]:
    column, rows, where = _complete(column, name, start), len(column), f'column "{printable(name, 60)}"'
    while hasattr(column.type, "value_type"):  # a list in each cell
        if len(set(column.value_lengths().to_pylist())) > 1:
            raise PotluckError(f"{where} holds lists of unequal length. Make them alike.")
        column = column.flatten()
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    if not any(kind(column.type) for kind in kinds):
        raise PotluckError(
            f"{where} holds {column.type}, not numbers. List the columns to use in [data] columns."
        )
    with np.errstate(over="ignore"):
        values: NDArray[np.float32] = (
            column.to_numpy(zero_copy_only=False).astype(np.float32).reshape(rows, -1)
        )
    if not (finite := np.isfinite(values).all(axis=1)).all():
        raise PotluckError(
            f"row {start + np.argmin(finite)}, {where}: it is NaN or infinite. Fill it, or remove the row.",
            Code.BAD_CELL,
        )
    return values
