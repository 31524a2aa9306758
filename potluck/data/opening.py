"""From files and folders to one source. Every file is read, or is counted as skipped with a reason."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Iterator, Sequence

import numpy as np

from potluck.data import arrays
from potluck.data.archives import decompress, unpack
from potluck.data.columns import find_inputs, find_label, label_question
from potluck.data.decoding import open_text
from potluck.data.folders import list_folder
from potluck.data.formats import (
    COMPRESSED,
    KNOWN,
    check_known,
    format_of,
    has_label_file,
    is_table,
    open_table,
    reading,
)
from potluck.data.image_labels import AT_ONCE, ImageFolder
from potluck.data.images import Picture, is_image
from potluck.data.labels import ColumnLabels
from potluck.data.names import name_key
from potluck.data.options import Options
from potluck.data.source import Part, Skipped, Source
from potluck.errors import Code, PotluckError

if TYPE_CHECKING:
    from potluck.data.table import Table

_LINES_AT_ONCE, _LONGEST_LINE = 256, 100_000
_PAPERS = (
    "readme",
    "license",
    "licence",
    "changelog",
    "citation",
    "dataset_info",
    "dataset_dict",
    "state.json",
)


@contextlib.contextmanager
def open_source(
    paths: Sequence[Path], options: Options, scratch: Path | None = None, for_scoring: bool = False
) -> Iterator[Source]:
    """Of a folder that holds several splits, it takes the training split, or the one for scoring."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        opener = _Opener(options, Path(folder), for_scoring)
        yield _joined(opener.files(paths, depth=0), opener.skipped)


def table_source(table: Table, options: Options) -> Source:
    label = find_label(table, options, [table.images] if table.images else [])
    images = table.images if not options.text else None

    def parts() -> Iterator[Part]:
        for rows in table.rows():
            if not images:
                yield Part(rows, ColumnLabels(rows, label) if label else None)
            for start in range(0, len(rows), AT_ONCE) if images else ():
                some = rows.take(np.arange(start, min(len(rows), start + AT_ONCE)))
                # A cell may name a path instead. That is never followed.
                files = [
                    c["bytes"] if isinstance(c, dict) else c for c in some.column(str(images)).to_pylist()
                ]
                pictures = [Picture(some.where(row), file or b"") for row, file in enumerate(files)]
                yield Part(pictures, ColumnLabels(some, label) if label else None)

    return Source(
        "images" if images else "table",
        parts,
        label=label,
        columns=[] if images else find_inputs(table, label, options),
        declared=table.class_names.get(label[0]) if len(label) == 1 else None,
        unlabelled="" if label else label_question(table),
    )


class _Opener:
    def __init__(self, options: Options, scratch: Path, for_scoring: bool) -> None:
        self._options, self._scratch, self._for_scoring = options, scratch, for_scoring
        self.skipped = Skipped()

    def files(self, paths: Sequence[Path], depth: int) -> list[tuple[str, Source]]:
        """`depth` is the number of archives around them."""
        labels = {
            (p.parent, name) for p in paths if has_label_file(p.name) for name in arrays.label_names(p.name)
        }
        sources = []
        for path in (path for path in paths if (path.parent, path.name.lower()) not in labels):
            with reading(path.name):
                if path.is_dir():
                    sources += self._folder(path, depth)
                elif format_of(path.name) == "archive":
                    sources += self._archive(path, depth)
                else:
                    sources.append((path.name, self._file(path)))
        return sources

    def _archive(self, path: Path, depth: int) -> list[tuple[str, Source]]:
        # Each layer could multiply the size, so what is inside must be stored as it is.
        with path.open("rb") as file:
            if depth > 1 or (depth and file.read(262)[257:] != b"ustar"):
                raise PotluckError("it is an archive in an archive. Unpack it.")
        (folder := self._new_place(path.name)).mkdir()
        unpack(path, folder)
        return self._folder(folder, depth + 1)

    def _new_place(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch)) / name

    def _plain(self, path: Path) -> Path:
        if path.suffix.lower() not in COMPRESSED:
            return path
        decompress(path, plain := self._new_place(path.stem))
        return plain

    def _file(self, path: Path) -> Source:
        check_known(path.name)
        options, found = self._options, format_of(path.name)
        if is_image(path.name):
            return Source(
                "images", lambda: iter([Part([Picture(path.name, path)])]), unlabelled="it has no class"
            )
        if found in ("npy", "idx"):
            return arrays.open_pair(path, self._scratch)
        path = self._plain(path)
        if found == "npz":
            return arrays.open_npz(path, self._scratch, self._for_scoring)
        # Many published tables end in .txt.
        if found == "text" and not (options.label or options.header):
            return Source("text", lambda: _lines(path))
        return table_source(open_table(path, options), options)

    def _folder(self, folder: Path, depth: int) -> list[tuple[str, Source]]:
        listing = list_folder(folder, lambda name: format_of(name) is not None, self._for_scoring)
        others = [path for path in listing.others if not path.name.lower().startswith(_PAPERS)]
        notes, data = (
            [path for path in others if _is_note(path)],
            [path for path in others if not _is_note(path)],
        )
        images, source = None, None
        if listing.images and not self._options.text:
            images = ImageFolder(folder, listing, self._options)
            for path in (path for path in data if is_table(path.name) and self._options.form != "none"):
                if source is None and (table := self._table_if_any(path)):
                    source = images.listed_in(path, table)
            named = self._options.named_columns
            if not source and (
                not data or (len(listing.classes) > 1 and not named) or len(listing.images) > 10 * len(data)
            ):
                source = images.with_own_labels()
        used = images.used if images and source else set(data or notes)
        if not used:
            raise PotluckError(f"it holds no data. Give {KNOWN}.")
        for path in (path for path in listing.every if path not in used):
            if path in listing.elsewhere:
                reason = "it is of another split"
            else:
                reason = "it has no class" if source and is_image(path.name) else "it is not part of the data"
            self.skipped.add(path.relative_to(folder).as_posix(), reason)
        if source:
            return [(folder.name, source)]
        if not data and self._options.form != "none" and len({path.parent for path in notes}) > 1:
            return [(folder.name, _texts_by_folder(notes, listing.root, self._options))]
        return self.files(data or notes, depth)

    def _table_if_any(self, path: Path) -> Table | None:
        try:
            with reading(path.name):
                return open_table(self._plain(path), self._options.model_copy(update={"header": None}))
        except PotluckError:
            return None


def _is_note(path: Path) -> bool:
    """Text and plain JSON are notes, if there is other data beside them."""
    return format_of(path.name) == "text" or path.suffix.lower() == ".json"


def _lines(path: Path) -> Iterator[Part]:
    """None ends the document."""
    with open_text(path) as file:
        lines = filter(None, (line.rstrip() for line in iter(lambda: file.readline(_LONGEST_LINE), "")))
        while group := list(itertools.islice(lines, _LINES_AT_ONCE)):
            yield Part(group)
    yield Part([None])


def _texts_by_folder(files: Sequence[Path], root: Path, options: Options) -> Source:
    """A folder for each class, with a file for each text."""
    from potluck.data.records import table_of

    def records() -> Iterator[tuple[int, dict[str, str]]]:
        for number, path in enumerate(files, start=1):
            with reading(path.name), open_text(path) as file:
                yield number, {"text": file.read(), "label": path.parent.name if path.parent != root else ""}

    return table_source(table_of(root.name, records, "file"), options)


def _joined(sources: Sequence[tuple[str, Source]], skipped: Skipped) -> Source:
    first_name, first = next(((n, s) for n, s in sources if s.kind != "text"), sources[0])
    for name, other in sources:
        # Documents may be given as text and as records at once.
        if other.kind != first.kind and ({other.kind, first.kind} != {"text", "table"} or first.label):
            problem = f"{first_name} holds {first.kind}, and {name} {other.kind}. Keep to one kind of data."
            raise PotluckError(problem, Code.WRONG_KIND)
        if other.kind == first.kind and (
            [*map(name_key, other.label)] != [*map(name_key, first.label)]
            or bool(other.unlabelled) != bool(first.unlabelled)
        ):
            raise PotluckError(f"{first_name} and {name} are not labelled in the same way. Make them alike.")

    def parts() -> Iterator[Part]:
        for name, source in sources:
            with reading(name):
                yield from source.parts()
            skipped.reasons.update(source.skipped.reasons)

    return dataclasses.replace(
        first, parts=parts, name=first_name if len(sources) == 1 else "", skipped=skipped
    )
