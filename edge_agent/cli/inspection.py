"""What training would read at a path."""

from __future__ import annotations

import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, Iterator

import numpy as np

from potluck.data.labels import listed
from potluck.data.loading import load
from potluck.data.reading import Reading, name_key
from potluck.data.sources import locate
from potluck.text import printable
from potluck.units import count


def inspect_data(source: str, label: str | None, columns: list[str] | None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as downloads:
        data, facts = load(locate(source, Path.cwd(), Path(downloads)), Reading("any", label, columns))
    present: Counter[int] = Counter()
    for chunk in () if facts.regression or facts.kind == "text" else data.chunks():
        present.update(dict(zip(*(part.tolist() for part in np.unique(chunk.y, return_counts=True)))))
    names = facts.class_names or []
    counts = {names[n] if n < len(names) else str(n): present[n] for n in sorted(present)}
    # Columns match by name, so their order in the file is no part of the data.
    columns = facts.columns if facts.columns and len(facts.columns) == facts.shape[0] else None
    order = sorted(range(len(columns)), key=lambda place: name_key(columns[place])) if columns else None
    return {
        **facts.model_dump(
            include={"kind", "samples", "label", "columns", "skipped", "first_skipped", "resized"}
        ),
        "shape": [] if facts.kind == "text" else list(facts.shape),
        "classes": list(counts),
        "class_samples": counts,
        "digest": data.digest(order),
    }


def described(found: dict[str, Any]) -> Iterator[str]:
    if found["kind"] == "text":
        yield f"{count(found['samples'], 'text')}, for a language model"
    else:
        yield f"{count(found['samples'], 'sample')} of shape {found['shape']} ({found['kind']})"
        classes = [f"{printable(name, 30)} ({number:,})" for name, number in found["class_samples"].items()]
        yield f"classes: {listed(classes)}" if classes else "labels: numbers, for regression"
    if found["columns"]:
        yield f"label column: {printable(found['label'], 60)}; inputs: {listed(found['columns'])}"
    if found["resized"]:
        yield f"resized {count(found['resized'], 'image')}; a job may ask for another size"
    if found["skipped"]:
        yield f"skipped {count(found['skipped'], 'image')}, such as {found['first_skipped']}"
    yield f"digest: {found['digest']}"
