"""Saves the samples that `potluck.train` is given as files, which are then read like any others."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping

import numpy as np
import torch
from numpy.typing import NDArray

from potluck.errors import PotluckError


def save_samples(
    folder: Path, splits: Mapping[str, tuple[Any, Any]], own_model: bool
) -> tuple[dict[str, list[Path]], dict[str, Any]]:
    """Gives each split's files, and the [data] table for them."""
    files: dict[str, list[Path]] = {}
    data: dict[str, Any] = {}
    for split, (x, y) in splits.items():
        if x is not None and (columns := _columns(x)) is not None:
            numeric = all(np.asarray(cells).dtype.kind in "biuf" for cells in columns.values())
            if own_model and numeric and not _names_columns(y, columns):  # it passes for an array
                data["scale"] = False
            files[split], data["label"] = _save_table(
                folder / f"{split}.parquet", columns, y, data.get("label")
            )
        elif x is not None:
            files[split] = [_save_array(folder / f"{split}-x.npy", x, np.float32)]
            files[split] += [] if y is None else [_save_array(folder / f"{split}-y.npy", y, None)]
        elif y is not None:
            data["label"] = y
    return files, {**data, **{split: paths[0].name for split, paths in files.items()}}


def _columns(x: Any) -> dict[str, Any] | None:
    """None for an array."""
    if hasattr(x, "columns"):
        if len(set(x.columns)) < len(x.columns):
            raise PotluckError("the DataFrame has two columns of one name. Rename one.")
        return {str(name): x[name] for name in x.columns}
    first = next(iter(x), None) if isinstance(x, (list, tuple)) or getattr(x, "ndim", 0) == 1 else None
    if isinstance(first, dict):
        return {
            str(key): [row.get(key) for row in x] for key in dict.fromkeys(key for row in x for key in row)
        }
    if isinstance(first, list) and first and isinstance(first[0], dict):
        return {"messages": x}
    return {"text": x} if isinstance(first, str) else None


def _names_columns(y: Any, columns: Mapping[str, Any]) -> bool:
    return isinstance(y, str) or (
        isinstance(y, list) and len(y) < len(columns) and all(isinstance(n, str) and n in columns for n in y)
    )


def _save_table(path: Path, columns: dict[str, Any], y: Any, known: Any) -> tuple[list[Path], Any]:
    """`known` is what the labels are called in an earlier split."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from potluck.data.records import cell_text

    if y is not None and not _names_columns(y, columns):
        labels = _columns(y) if hasattr(y, "columns") else None
        if not hasattr(y, "__len__"):
            raise PotluckError("y must hold the labels, or be the name of their column as text.")
        if labels is None:
            values, name = _plain(y), str(getattr(y, "name", None) or "label")
            several = isinstance(values, np.ndarray) and values.ndim == 2
            labels = (
                {f"{name} {n}": column for n, column in enumerate(values.T)} if several else {name: values}
            )
        labels = dict(zip(np.ravel(known).tolist(), labels.values())) if known else labels
        if clash := labels.keys() & columns.keys():
            raise PotluckError(
                f'x has the label column "{min(clash)}" too. Give its name as y, or drop it from x.'
            )
        columns, y = {**columns, **labels}, list(labels)
    arrays = {}
    for name, cells in columns.items():
        try:
            arrays[name] = pa.array(cells, from_pandas=True)
        except pa.ArrowException:  # it mixes types
            arrays[name] = pa.array(map(cell_text, cells), pa.string())
    if len(lengths := set(map(len, arrays.values()))) > 1:
        raise PotluckError(f"x and y must pair up, and they have {min(lengths):,} and {max(lengths):,} rows.")
    pq.write_table(pa.table(arrays), path)
    return [path], y or known


def _plain(values: Any) -> Any:
    if not isinstance(values, torch.Tensor):
        return values
    return (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu().numpy()


def _save_array(path: Path, values: Any, dtype: Any) -> Path:
    try:
        array: NDArray[Any] = np.asarray(_plain(values), dtype)
        if array.dtype.hasobject:
            array = np.vectorize(lambda label: "" if label is None else str(label), [object])(array).astype(
                str
            )
        np.save(path, array, allow_pickle=False)
    except (TypeError, ValueError) as error:
        raise PotluckError(f"{path.stem[-1]} must be an array of one shape and type ({error}).") from None
    return path
