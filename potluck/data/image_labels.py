"""Finds images' labels: in a table that lists them, in a file beside each, or in their folders' names."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Callable, Iterator, Mapping, Sequence

import numpy as np

from potluck.data.columns import find_label, label_question
from potluck.data.decoding import open_text
from potluck.data.folders import ANNOTATIONS, Listing, check_unambiguous
from potluck.data.header import USUAL_LABELS
from potluck.data.images import Picture
from potluck.data.labels import ArrayLabels, ColumnLabels
from potluck.data.names import name_key
from potluck.data.options import Options
from potluck.data.source import Part, Source
from potluck.errors import PotluckError

if TYPE_CHECKING:
    from potluck.data.table import Table

AT_ONCE = 32
_FILE_WORDS = ("file", "image", "img", "path", "id", "name", "photo")


class ImageFolder:
    """`used` are the files that its source reads."""

    def __init__(self, folder: Path, listing: Listing, options: Options) -> None:
        self._folder, self._listing, self._options = folder, listing, options
        self.used: set[Path] = set()

    def listed_in(self, path: Path, table: Table) -> Source | None:
        """If the table names these images, and gives their labels."""
        rows, finder = next(table.rows(), None), self._finder(path.parent)
        for name in table.header if rows else ():
            assert rows
            # Cells such as 1 and 2 name files only in a column that says so.
            by_stem = any(word in name_key(name) for word in _FILE_WORDS)
            cells = rows.coded(name)[0]
            if 2 * sum(finder(cell, by_stem) is not None for cell in cells) > len(cells):
                if label := find_label(table, self._options, [name]):
                    return self._from_table(path, table, name, label, lambda cell, s=by_stem: finder(cell, s))
                if len(self._listing.classes) < 2:
                    raise PotluckError(f"{path.name}: {label_question(table)}.")
        return None

    def with_own_labels(self) -> Source:
        labels = self._beside_each() or self._annotated()
        if not labels and self._options.form != "none":
            check_unambiguous(self._listing)
            found = ((image, self._listing.class_of(image)) for image in self._listing.images)
            labels = {image: label for image, label in found if label}
        images = list(labels) if labels and self._options.form != "none" else self._listing.images
        self.used.update(images)

        def parts() -> Iterator[Part]:
            for start in range(0, len(images), AT_ONCE):
                group = images[start : start + AT_ONCE]
                pictures = [self._picture(image) for image in group]
                if not labels or self._options.form == "none":
                    yield Part(pictures)
                else:
                    y = np.array([labels[image] for image in group])
                    yield Part(pictures, ArrayLabels(y, self._folder.name, names=[p.name for p in pictures]))

        advice = "its images have no classes. Put those of each class in a folder of its name"
        return Source("images", parts, unlabelled="" if labels else advice)

    def _picture(self, image: Path) -> Picture:
        return Picture(image.relative_to(self._folder).as_posix(), image)

    def _finder(self, base: Path) -> Callable[[str, bool], Path | None]:
        images = self._listing.images
        by_path = {image.as_posix().casefold(): image for image in images}
        names = Counter(key for image in images for key in (image.name.casefold(), image.stem.casefold()))
        by_name = {image.name.casefold(): image for image in images if names[image.name.casefold()] == 1}
        by_stem = {image.stem.casefold(): image for image in images if names[image.stem.casefold()] == 1}

        def find(cell: str, stems: bool) -> Path | None:
            name = PurePosixPath(cell.replace("\\", "/").casefold())
            paths = (f"{root.as_posix().casefold()}/{name}" for root in (base, self._listing.root))
            found = next(filter(None, map(by_path.get, paths)), None) or by_name.get(name.name)
            return found or (by_stem.get(name.name) if stems else None)

        return find

    def _from_table(
        self, path: Path, table: Table, column: str, label: list[str], find: Callable[..., Path | None]
    ) -> Source:
        def matched() -> Iterator[tuple[Any, list[Path]]]:
            for rows in table.rows():
                images = [find(cell.strip()) for cell in rows.texts(column)]
                for row in (row for row, image in enumerate(images) if image is None):
                    source.skipped.add(rows.where(row), "it names an image that is not there")
                present = np.flatnonzero([image is not None for image in images])
                for start in range(0, len(present), AT_ONCE):
                    group = present[start : start + AT_ONCE]
                    yield rows.take(group), [images[row] for row in group]

        def parts() -> Iterator[Part]:
            return (
                Part([*map(self._picture, images)], ColumnLabels(rows, label)) for rows, images in matched()
            )

        source = Source("images", parts, label=label)
        self.used.update([path, *(image for _, images in matched() for image in images)])
        return source

    def _beside_each(self) -> dict[Path, str]:
        """As in WebDataset, where the files of one sample share a name up to the first dot."""
        files = {(path.parent, *path.name.lower().partition(".")[::2]): path for path in self._listing.every}
        wanted = [name_key(name) for name in self._options.label or ["cls", *USUAL_LABELS]]
        labels = {}
        for image in self._listing.images:
            key = image.parent, image.name.lower().partition(".")[0]
            own = {suffix: files[(*key, suffix)] for suffix in (*wanted, "json") if (*key, suffix) in files}
            if label := _label_in(own, wanted):
                labels[image] = label
                self.used.update(own.values())
        return labels

    def _annotated(self) -> dict[Path, str]:
        path = next((path for path in self._listing.others if path.name.lower() == ANNOTATIONS), None)
        if path is None:
            return {}
        self.used.add(path)
        with open_text(path) as file:
            lines = [line.split("\t" if "\t" in line else None) for line in file if line.strip()]
        if any(len(cells) < 2 for cells in lines):
            raise PotluckError(f"{path.name}: give a file's name, a tab, and its class on each line.")
        labels = {cells[0].strip().lower(): cells[1].strip() for cells in lines}
        return {
            image: labels[image.name.lower()]
            for image in self._listing.images
            if image.name.lower() in labels
        }


def _label_in(files: Mapping[str, Path], wanted: Sequence[str]) -> str | None:
    for name in (name for name in wanted if name in files):
        return files[name].read_text("utf-8-sig", "replace").strip()
    try:
        fields = {name_key(key): value for key, value in json.loads(files["json"].read_bytes()).items()}
    except (KeyError, ValueError, AttributeError):
        return None
    value = next((fields[name] for name in wanted if name in fields), None)
    return value if value is None or isinstance(value, str) else json.dumps(value)
