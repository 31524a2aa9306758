"""What training would read at a path."""

from __future__ import annotations

import hashlib
import json
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, Iterator

import numpy as np

from potluck.data.column_survey import category_of
from potluck.data.dataset import Dataset
from potluck.data.formats import reading
from potluck.data.locating import locate
from potluck.data.names import listed, name_key
from potluck.data.opening import open_source
from potluck.data.options import Options
from potluck.data.source import Source
from potluck.data.survey import Survey
from potluck.data.surveying import survey
from potluck.inputs.arrays import ArrayInputs
from potluck.inputs.base import Reading
from potluck.inputs.conversation import require_use
from potluck.inputs.targets import Targets
from potluck.inputs.text import clean
from potluck.text import printable
from potluck.units import count


def inspect_data(place: str, options: Options) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as downloads, open_source(
        locate(place, Path.cwd(), Path(downloads)), options
    ) as source, reading(source.name):
        found = survey(source, options)
        if options.form != "none":
            require_use(source, found)
        targets, present, samples = Targets.fit(found, options.classes, scale=False), Counter(), 0  # type: ignore[var-annotated]
        x, y, words = hashlib.sha256(repr(found.shape).encode()), hashlib.sha256(), hashlib.sha256()
        for some in _samples(source, found, targets, words):
            samples += len(some)
            x.update(some.x.tobytes())
            y.update(some.y.tobytes())
            if targets.form in ("classes", "sets"):
                present.update((some.y if targets.form == "classes" else some.y.nonzero()[1]).tolist())
    counts = {targets.class_names[place]: present[place] for place in sorted(present)}
    return {
        "kind": found.kind,
        "samples": samples,
        "shape": list(found.shape),
        "label": found.label if found.label[1:] else next(iter(found.label), None),
        "labels": targets.form,
        "classes": list(counts),
        "class_samples": counts,
        "columns": [column.name for column in found.columns] or None,
        "column_kinds": {column.name: column.kind for column in found.columns},
        "empty_cells": {column.name: column.empty for column in found.columns if column.empty},
        "skipped": len(source.skipped),
        "notices": source.skipped.notices,
        "digest": hashlib.sha256(x.digest() + y.digest() + words.digest()).hexdigest(),
    }


def _samples(source: Source, found: Survey, targets: Targets, words: Any) -> Iterator[Dataset]:
    """Numbers come back, and whatever else a sample holds goes into the hash `words`."""
    if found.kind in ("arrays", "images"):
        yield from ArrayInputs.fit(found, None, colour=False, bicubic=False).samples(source, Reading(targets))
        return
    # Columns match by name, so their order in the file is no part of the data.
    columns = sorted(found.columns, key=lambda column: name_key(column.name))
    for part in source.parts():
        rows, texts, numbers = part.x, [], []
        if isinstance(rows, list):
            texts.append(rows := [json.dumps(clean(line)) for line in rows if line])
        for column in () if isinstance(rows, list) else columns:
            if column.kind == "number":
                numbers.append(rows.numbers(column.name))
            elif column.kind == "date":
                texts.append([f'"{time!r}"' for time in rows.times(column.name).tolist()])
            elif column.kind in ("text", "messages"):
                tidy = _tidy_json if column.kind == "messages" else lambda cell: clean(cell).strip()
                texts.append([json.dumps(tidy(cell)) for cell in rows.texts(column.name)])
            else:
                cells, codes = rows.coded(column.name)
                texts.append(np.array([json.dumps(category_of(c)) for c in cells], object)[codes].tolist())
        words.update("".join(f"[{', '.join(row)}]" for row in zip(*texts)).encode())
        x = np.concatenate([np.zeros((len(rows), 0)), *numbers], axis=1)
        yield Dataset(np.nan_to_num(x, nan=np.inf).astype(np.float32), targets.encode(part.y, len(rows)))


def _tidy_json(cell: str) -> str:
    try:
        return clean(json.dumps(json.loads(cell), sort_keys=True, ensure_ascii=False))
    except ValueError:
        return cell


def described(found: dict[str, Any]) -> Iterator[str]:
    if found["kind"] == "text":
        yield f"{count(found['samples'], 'line')} of text, for a language model"
    else:
        yield f"{count(found['samples'], 'sample')} of shape {found['shape']} ({found['kind']})"
        classes = [f"{printable(name, 24)} ({number:,})" for name, number in found["class_samples"].items()]
        yield (
            f"classes: {listed(classes)}"
            if classes
            else f"labels: {'none' if found['labels'] == 'none' else 'numbers, for regression'}"
        )
    if found["label"]:
        label = listed(np.ravel(found["label"]).tolist())
        yield f"label column: {label}; inputs: {listed(found['columns'] or ['images'])}"
    for kind in ("category", "date", "text", "messages", "empty"):
        if names := [name for name, own in found["column_kinds"].items() if own == kind]:
            yield f"{kind} columns: {listed(names)}"
    if found["empty_cells"]:
        empty = [f"{name[:24]} ({number:,})" for name, number in found["empty_cells"].items()]
        yield f"empty cells: {listed(empty)}"
    yield from found["notices"]
    yield f"digest: {found['digest']}"
