"""Goes through a source once, and says what it holds."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any, Iterator

import numpy as np
from numpy.typing import NDArray

from potluck.data.column_survey import ColumnCensus
from potluck.data.images import UnreadableImageError, size_of
from potluck.data.label_survey import LabelCensus
from potluck.data.names import name_key
from potluck.data.options import Options
from potluck.data.series import Timeline
from potluck.data.source import Losses, Part, Source
from potluck.data.survey import Level, Survey
from potluck.errors import Code, PotluckError

_LARGEST_KEPT, _USUAL_SIDE = 512, 224


def survey(source: Source, options: Options) -> Survey:
    census, labelled = LabelCensus(options), [False]

    def parts() -> Iterator[Part]:
        for part in source.parts():
            if part.y and options.form != "none":
                census.add(part.y)
                labelled[:] = [True]
            yield part

    measure = {"arrays": _arrays, "images": _images}.get(source.kind, _records)
    if not (found := measure(parts(), source, options))["samples"]:
        raise PotluckError("it holds no samples.")
    labels = census.result(source.declared) if labelled[0] else None
    return Survey(
        kind=source.kind, label=source.label, labels=labels, unlabelled=bool(source.unlabelled), **found
    )


def require_labels(source: Source, found: Survey, options: Options) -> None:
    if (
        found.labels is None
        and options.form != "none"
        and (source.unlabelled or options.form or options.text)
    ):
        problem = source.unlabelled or "it has no labels"
        raise PotluckError(
            f'{problem}. To learn with no labels, set task = "reconstruction".', Code.NO_LABEL_COLUMN
        )


class Range:
    """Tells pixels that reach a model as 0 to 1 from those that reach it as 0 to 255."""

    def __init__(self) -> None:
        self._lowest, self._highest, self._picture = math.inf, -math.inf, False

    def add(self, x: NDArray[Any]) -> None:
        lowest, highest = (0.0, 1.0) if x.dtype == np.uint8 else (float(x.min()), float(x.max()))
        self._lowest, self._highest = min(self._lowest, lowest), max(self._highest, highest)
        self._picture = x.dtype == np.uint8 or x.ndim > 2 or x[0].size >= 64

    @property
    def level(self) -> Level:
        if self._picture and self._lowest >= 0 and not 1 < self._highest <= 32 and self._highest <= 255:
            return "unit" if self._highest <= 1 else "wide"
        return "small" if max(-self._lowest, self._highest) <= 32 else "large"


def labels_of(part: Part) -> list[str]:
    """To count images by. Empty for labels that are not classes."""
    cells, codes = part.y.coded() if part.y and part.y.single else ([""], np.zeros(len(part.x), np.int64))
    return ["" if cells[code][:1] in "-+[" or "." in cells[code] else cells[code] for code in codes]


def _arrays(parts: Iterator[Part], _source: Source, _options: Options) -> dict[str, Any]:
    samples, forms, values = 0, {}, Range()
    for part in parts:
        samples, forms[f"{part.x.dtype} of shape {list(part.x.shape[1:])}"] = (
            samples + len(part.x),
            part.x.shape[1:],
        )
        values.add(part.x)
    if len(forms) > 1:
        raise PotluckError(f"it has {' and '.join(list(forms)[:2])}. Prepare all samples alike.")
    return {"samples": samples, "shape": next(iter(forms.values()), ()), "level": values.level}


def _images(parts: Iterator[Part], source: Source, _options: Options) -> dict[str, Any]:
    sizes: Counter[tuple[int, int]] = Counter()
    losses = Losses(source.skipped)
    for part in parts:
        for picture, label in zip(part.x, labels_of(part)):
            try:
                sizes[size_of(picture)] += 1
                losses.note(picture.name, label, None)
            except UnreadableImageError as error:
                losses.note(picture.name, label, error)
    losses.check()
    total, usual = sum(sizes.values()), (_USUAL_SIDE, _USUAL_SIDE)
    for size, number in sizes.most_common(1):
        usual = size if 2 * number > total and max(size) <= _LARGEST_KEPT else usual
    return {"samples": total, "shape": (3, *usual), "level": "unit"}


def _records(parts: Iterator[Part], source: Source, options: Options) -> dict[str, Any]:
    categorical, samples = set(map(name_key, options.categorical)), 0
    columns = [ColumnCensus(name, name_key(name) in categorical, not options.text) for name in source.columns]
    timeline = Timeline(options.time, options.series) if options.time else None
    for part in parts:
        if isinstance(part.x, list):
            samples += sum(line is not None for line in part.x)
            continue
        samples += len(part.x)
        for census in columns:
            census.add(part.x)
        if timeline:
            timeline.add(part.x)
    found = [census.result() for census in columns]
    shape = (sum(len(column.moments) or 1 for column in found),) if source.kind == "table" else ()
    return {
        "samples": samples,
        "shape": shape,
        "columns": found,
        "step": timeline.step() if timeline and samples else None,
    }
