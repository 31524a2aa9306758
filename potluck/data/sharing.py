"""Cuts one data set into parts, as if it were several devices' own."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable, NamedTuple, Sequence

import numpy as np
from numpy.typing import NDArray

from potluck.data.dataset import Dataset
from potluck.data.labels import ArrayLabels
from potluck.data.names import spelling, value_key
from potluck.data.series import Timeline
from potluck.data.source import Part, Source
from potluck.data.spool import Spool
from potluck.data.survey import Survey
from potluck.files import replacing, write_file


class Whole(NamedTuple):
    """`write` takes some of its rows, and a path that lacks its suffix."""

    write: Callable[[NDArray[Any], Path], Path]
    samples: int


def of_arrays(parts: Callable[[], Any]) -> Whole:
    """`parts` gives pairs of samples and labels. The labels may be None."""
    labels = []
    with Spool(None) as spool:
        for x, y in parts():
            spool.add(Dataset(x, np.zeros(len(x), np.uint8)))
            labels += [] if y is None else [y]
        data, y = spool.data(), np.concatenate(labels) if labels else None

    def write(rows: NDArray[Any], stem: Path) -> Path:
        with replacing(path := stem.with_suffix(".npz")) as file:
            np.savez(file, x=data.x[rows], **({} if y is None else {"y": y[rows]}))
        return path

    return Whole(write, len(data))


def as_it_is(source: Source, survey: Survey) -> Whole:
    if source.kind == "arrays":
        return of_arrays(
            lambda: ((p.x, p.y.values if isinstance(p.y, ArrayLabels) else None) for p in source.parts())
        )
    if source.kind == "text":
        lines = [line for part in source.parts() for line in part.x if line]

        def write_lines(rows: NDArray[Any], stem: Path) -> Path:
            write_file(path := stem.with_suffix(".txt"), "".join(f"{lines[row]}\n" for row in rows).encode())
            return path

        return Whole(write_lines, len(lines))
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.concat_tables(pa.table(_columns(part, source, survey)) for part in source.parts())

    def write(rows: NDArray[Any], stem: Path) -> Path:
        with replacing(path := stem.with_suffix(".parquet")) as file:
            pq.write_table(table.take(rows), file)
        return path

    return Whole(write, len(table))


def groups_of(source: Source, survey: Survey) -> tuple[NDArray[np.int64], list[str]]:
    """Each sample's class, and the classes' names. Numbers go by their decile, which has no name."""
    labels = [part.y for part in source.parts() if part.y]
    if survey.labels is None:
        return np.zeros(survey.samples, np.int64), []
    if survey.labels.moments:
        values = np.concatenate([some.numbers()[:, 0] for some in labels])
        return np.searchsorted(np.nanquantile(values, np.arange(1, 10) / 10), values), []
    names = {value_key(name): name for name in survey.labels.counts}
    coded = (some.coded() for some in labels)
    cells = np.concatenate(
        [np.array([names.get(value_key(c), spelling(c)) for c in cs], object)[codes] for cs, codes in coded]
    )
    distinct, groups = np.unique(cells.astype(str), return_inverse=True)
    return groups, distinct.tolist()


def by_series(source: Source, time: str | None, series: Sequence[str], devices: int) -> NDArray[np.int64]:
    """Each row's device. Series stay whole if there are enough, and are otherwise cut into stretches."""
    timeline = Timeline(time, series)
    for part in source.parts():
        timeline.add(part.x)
    order, members, _ = timeline.ordered()
    owners = np.empty_like(order)
    owners[order] = (
        members % devices if len(timeline.names) >= devices else np.arange(len(order)) * devices // len(order)
    )
    return owners


def _columns(part: Part, source: Source, survey: Survey) -> dict[str, Any]:
    if source.kind == "images":
        images = [p.content.read_bytes() if isinstance(p.content, Path) else p.content for p in part.x]
        if not part.y:
            return {"image": images}
        names = survey.label or ["label"]
        if not part.y.single:
            return {"image": images, **dict(zip(names, part.y.numbers().T))}
        cells, codes = part.y.coded()
        return {"image": images, names[0]: [cells[code] for code in codes]}
    # What "1,234" or "1/2/2024" means may show only in the whole, so numbers and dates are settled here.
    kinds = {column.name: column.kind for column in survey.columns if len(column.moments) == 1}
    if survey.labels and survey.labels.form == "numbers" and survey.labels.size == len(survey.label):
        kinds.update(dict.fromkeys(survey.label, "number"))
    rows, columns = part.x, {}
    for name in filter(None, rows.table.header):
        if kinds.get(name) == "date":
            columns[name] = (rows.times(name) * 1e6).astype("datetime64[us]")
        else:
            columns[name] = rows.numbers(name)[:, 0] if name in kinds else rows.texts(name)
    return columns
