"""CSV and TSV, as spreadsheets in any country save them."""

from __future__ import annotations

import csv
import itertools
import re
import unicodedata
from collections import Counter
from pathlib import Path
from typing import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from potluck.data.decoding import open_text
from potluck.data.header import NUMBER, Row, header_place
from potluck.data.reading import Part, Reading
from potluck.data.tables import find_inputs, find_label
from potluck.errors import Code, PotluckError
from potluck.text import printable

_LOOKED_AT = 100
_CELLS_AT_ONCE = 100_000
_GROUPED = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")
_MISSING = ("nan", "n/a", "#n/a", "null")
_FRACTION = re.compile(r"[.,]\d*[1-9]")


def read_delimited(path: Path, reading: Reading) -> Iterator[Part]:
    reading.found("table")
    with open_text(path) as file:
        lines = list(itertools.islice(file, _LOOKED_AT))
        # Of equally good separators the comma comes last, since it may be a decimal mark.
        separator = max("\t;|,", key=lambda mark: _regularity(lines, mark))
        rows = _rows(itertools.chain(lines, file), separator)
        first = list(itertools.islice(rows, _LOOKED_AT))
        if not first:
            return
        start = header_place(first, reading.label)
        header, first = first[start][1], first[start + 1 :]
        first = [_fitted(row, header) for row in first]
        textual = [
            place
            for place, name in enumerate(header)
            if name.strip() and first and not any(NUMBER.fullmatch(cells[place]) for _, cells in first)
        ]
        label = find_label(header, textual, reading)
        inputs, numbers = find_inputs(header, label, reading), _Numbers(header, separator)
        if reading.targets == "any" and label is not None:
            reading.targets = "numbers" if any(_is_fraction(c[label]) for _, c in first) else "classes"
        rest = itertools.chain(first, (_fitted(row, header) for row in rows))
        while group := list(itertools.islice(rest, max(1, _CELLS_AT_ONCE // len(header)))):
            if label is None:
                yield Part(numbers.parse(group, []), np.zeros(len(group), np.int64))
            elif reading.targets == "numbers":
                values = numbers.parse(group, [*inputs, label])
                yield Part(values[:, :-1], values[:, -1])
            else:
                yield Part(numbers.parse(group, inputs), [_class(row, label, reading) for row in group])


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield reader.line_num, cells
    except csv.Error as error:
        raise PotluckError(f"row {reader.line_num} cannot be read ({error}). Check its quotes.") from None


def _regularity(lines: list[str], separator: str) -> int:
    try:
        widths = Counter(len(cells) for _, cells in _rows(lines, separator) if len(cells) > 1)
    except PotluckError:
        return 0
    return max(widths.values(), default=0)


def _fitted(row: Row, header: list[str]) -> Row:
    line, cells = row
    if len(cells) == len(header):
        return row
    if any(map(str.strip, cells[len(header) :] + header[len(cells) :])):
        advice = (
            "Is the file cut short?" if len(cells) < len(header) else "Quote cells that hold the separator."
        )
        raise PotluckError(f"row {line} has {len(cells)} cells, and the header has {len(header)}. {advice}")
    return line, (cells + [""] * len(header))[: len(header)]


def _is_fraction(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) and _FRACTION.search(cell))


def _class(row: Row, label: int, reading: Reading) -> str:
    line, cell = row[0], row[1][label]
    if reading.survey:
        return cell
    if not cell.strip() or (cell.strip().lower() in _MISSING and not reading.classes):
        raise PotluckError(f"row {line} has no label. Give it one, or remove the row.", Code.BAD_CELL)
    if _is_fraction(cell) and not reading.classes:
        raise PotluckError(
            f"row {line} has the label {cell.strip()}, which is no class. "
            'For regression, set [train] loss = "mse".'
        )
    return cell


class _Numbers:
    """A file keeps to one decimal mark. Where it does not, 1.234 could be either of two numbers."""

    def __init__(self, header: list[str], separator: str) -> None:
        self._header, self._separator = header, separator
        self._mark: str | None = None

    def parse(self, rows: list[Row], places: Sequence[int]) -> NDArray[np.float32]:
        cells = [row[place] for _, row in rows for place in places]
        if not (text := "\0".join(cells)).isascii():  # full-width digits, or a typographer's minus
            text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
            cells = text.split("\0")

        def refusal(index: int, problem: str) -> PotluckError:
            row, column = divmod(index, len(places))
            name = printable(self._header[places[column]].strip(), 60)
            return PotluckError(f'row {rows[row][0]}, column "{name}": {problem}', Code.BAD_CELL)

        marks = sorted((mark for mark in ".," if mark in text), key=text.index)
        if marks and not self._mark:
            self._mark = marks[0]
            # Where cells are split at semicolons, decimals usually start at a comma.
            usual, unusual = (",", ".") if self._separator == ";" else (".", ",")
            marked = [i for i, cell in enumerate(cells) if unusual in cell] if marks[0] == unusual else []
            if marked and all(_GROUPED.fullmatch(cells[i]) for i in marked):
                problem = f'the "{unusual}" in "{cells[marked[0]]}" may group digits or start decimals.'
                raise refusal(marked[0], f'{problem} Remove it, or write decimals with "{usual}".')
        if set(marks) <= {self._mark} and "_" not in text:
            try:
                with np.errstate(over="ignore"):
                    pointed = text.replace(",", ".").split("\0") if self._mark == "," else cells
                    values = np.array(pointed, np.float64).astype(np.float32).reshape(len(rows), len(places))
                if np.isfinite(values).all():
                    return values
            except ValueError:
                pass
        raise next(refusal(i, found) for i, cell in enumerate(cells) if (found := self._problem(cell)))

    def _problem(self, cell: str) -> str | None:
        shown = printable(cell, 40)
        if not cell.strip():
            return "the cell is empty. Fill it, or remove the row."
        if not NUMBER.fullmatch(cell):
            return f'"{shown}" is not a number. Mend it, or list the columns to use in [data] columns.'
        if any(mark in cell for mark in ".," if mark != self._mark):
            return f'"{shown}" has another decimal mark than the "{self._mark}" before it. Keep to one.'
        if abs(float(cell.replace(",", "."))) > float(np.finfo(np.float32).max):
            return f"{shown} is too large. Scale the column."
        return None
