"""A table of any format, a batch of rows at a time, and its cells as text, numbers or times."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator, Sequence, Tuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from potluck.data import dates, numbers
from potluck.data.names import listed, name_key, tidy
from potluck.errors import Code, PotluckError
from potluck.text import printable

# The rows' numbers, as an editor shows them, and an Arrow array for each column.
Batch = Tuple[NDArray[np.int64], Sequence[Any]]
_LARGEST = float(np.finfo(np.float32).max)
_YEAR_FIRST = "year first"
# Cells such as 1,2,3 or 192.168.100.200, which show that their column's marks are not those of numbers.
_NO_AMOUNTS = "no amounts"
_ADDRESS = re.compile(r"\d+(\.\d+){3}")
_MARKS = {".", ","}
_TOTAL = re.compile(r"(?i)((grand )?totals?( rows| count)?|sum|summe|gesamt|average|mean)\s*:?")
_SIMPLE = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


@dataclass
class Table:
    name: str
    header: list[str]
    batches: Callable[[], Iterator[Batch]]
    # The decimal mark that its format suggests. Where cells are split at semicolons, that is the comma.
    usual_mark: str = "."
    unit: str = "row"
    class_names: dict[str, list[str]] = field(default_factory=dict)  # for the columns whose format lists them
    images: str | None = None  # the column that holds image files
    typed: bool = False  # its numbers were not text, so they say nothing about the cells that are
    # To predict: by a column's place, the decimal marks that the training data had.
    trained_marks: dict[int, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.header = [tidy(name) for name in self.header]
        self.places = {name_key(name): place for place, name in enumerate(self.header)}
        for key, times in Counter(filter(None, map(name_key, self.header))).most_common(1):
            if times > 1:
                raise PotluckError(
                    f'it has {times} columns named "{printable(key, 60)}". Rename all but one.'
                )

    def rows(self) -> Iterator[Rows]:
        rows = None
        for rows in (Rows(self, *batch) for batch in self.batches() if len(batch[0])):
            yield rows
        if rows and self.unit == "row" and self.header[0]:
            *above, last = rows.texts(self.header[0]) if _is_text(rows.column(self.header[0]).type) else [""]
            if _TOTAL.fullmatch(last.strip()) and last not in above:
                raise PotluckError(
                    f"{rows.where(len(above))} seems to hold totals, not a sample. Remove it.", Code.BAD_CELL
                )

    def has(self, name: str) -> bool:
        return name_key(name) in self.places

    def place(self, name: str, code: Code = Code.MISSING_COLUMN, *numbers: int) -> int:
        if not self.has(name):
            problem = (
                f'{self.name} has no column "{printable(name, 60)}". Its columns are {listed(self.header)}.'
            )
            raise PotluckError(problem, code, *numbers)
        return self.places[name_key(name)]

    @functools.cached_property
    def _signs(self) -> list[set[object]]:
        """For each column, the decimal marks and the orders of day and month that its cells prove."""
        signs: list[set[object]] = [set() for _ in self.header]
        for _, columns in self.batches():
            for found, column in zip(signs, columns):
                if _is_text(column.type):
                    cells = pc.unique(pc.utf8_trim_whitespace(column.drop_null()))
                    # One cell of each outline is enough for the marks.
                    marked = cells.filter(pc.match_substring_regex(cells, r"^\PL{0,40}[.,]\PL{0,40}$"))
                    outlines = pc.unique(pc.replace_substring_regex(marked, "[1-9]", "1")).to_pylist()
                    found.update(map(numbers.decimal_mark, outlines))
                    if any(_ADDRESS.fullmatch(one) or not numbers.is_number(one) for one in outlines):
                        found.add(_NO_AMOUNTS)
                    dated = cells.filter(pc.match_substring_regex(cells, r"^\d\d?[./-]\d\d?[./-]\d\d"))
                    days = pc.unique(pc.utf8_slice_codeunits(dated, 0, 10)).to_pylist()
                    found.update(map(dates.shows_day_first, days))
                    found.update([_YEAR_FIRST] if dates.may_start_with_the_year(days) else [])
        return signs

    def proven(self, place: int, choices: set[Any], borrowing: bool = True) -> set[Any]:
        """By its own cells if they prove anything, and else by the other columns'."""
        return self._signs[place] & choices or set().union(*self._signs if borrowing else ()) & choices

    def mark(self, place: int) -> str | None:
        """The column's decimal mark, if the table's cells show it."""
        marks = self.proven(place, _MARKS)
        if not self.proven(place, _MARKS, borrowing=False) and self.usual_mark == ".":
            marks.discard(",")  # another column's "1,2" may well be a list
        return str(*marks) if len(marks) == 1 else None

    def settle(self, place: int, sign: str) -> str | None:
        """The decimal mark for a cell such as 1.250, whose `sign` may also group digits. None if in doubt."""
        own, mark = self.proven(place, _MARKS, borrowing=False), self.mark(place)
        if not mark and sign == self.usual_mark and not self.proven(place, _MARKS, sign == ","):
            commas = any("," in signs and _NO_AMOUNTS not in signs for signs in self._signs)
            mark = None if commas else sign
        if not (trained := set(self.trained_marks.get(place, ()))) or (own and not self.typed):
            return mark
        if self.typed and trained == {sign}:
            return None if own == _MARKS - {sign} and sign == "." else sign
        return mark if trained == {mark} else None


class Rows:
    def __init__(self, table: Table, numbering: NDArray[np.int64], columns: Sequence[Any]) -> None:
        self.table, self._numbering, self._columns = table, numbering, columns

    def __len__(self) -> int:
        return len(self._numbering)

    def take(self, rows: NDArray[Any]) -> Rows:
        return Rows(self.table, self._numbering[rows], [column.take(rows) for column in self._columns])

    def column(self, name: str) -> Any:
        column = self._columns[self.table.place(name)]
        return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column

    def where(self, row: int) -> str:
        return f"{self.table.name}: {self.table.unit} {self._numbering[row]}"

    def refusal(self, row: int, name: str, problem: str) -> PotluckError:
        return PotluckError(f'{self.where(row)}, column "{printable(name, 60)}": {problem}', Code.BAD_CELL)

    def coded(self, name: str) -> tuple[list[str], NDArray[np.int64]]:
        """The different cells as text, and which of them each row has."""
        encoded = self._strings(name).dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.int64)

    def texts(self, name: str) -> list[str]:
        return [
            cell.replace("\r\n", "\n").replace("\r", "\n") for cell in self._strings(name, False).to_pylist()
        ]

    def is_plain(self, name: str) -> bool:
        """Whether it is quickly seen to hold numbers alone."""
        column = self.column(name)
        return _is_numeric(column.type) or (
            _is_text(column.type) and _all_match(self._strings(name), _SIMPLE)
        )

    def numbers(self, name: str) -> NDArray[np.float64]:
        """Of shape (rows, values in a cell), with NaN where a cell is empty."""
        column = self.column(name)
        if hasattr(column.type, "value_type"):
            values = self._from_lists(name, column)
        elif _is_numeric(column.type):
            values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)[:, None]
        else:
            values = self._from_text(name)
        if (huge := (np.abs(values) > _LARGEST).any(axis=1)).any():
            raise self.refusal(
                int(huge.argmax()), name, "it is infinite, or too large. Mend it, or empty it."
            )
        return values

    def decimal_marks(self, name: str) -> set[Any]:
        """Those that a column of numbers is read with. Empty if nothing here suggests one."""
        if not _is_text(self.column(name).type):
            return set()
        table, strings = self.table, self._strings(name)
        if _all_match(strings, numbers.PLAIN):
            if pc.any(pc.match_substring(strings, ".")).as_py():
                return {"."}
            if table.usual_mark == ".":
                return set()
        elif table.usual_mark == "." and not _any_match(strings, r"^[^\[]*[.,]"):
            return set()
        place = table.place(name)
        return table.proven(place, _MARKS, borrowing=False) or {table.mark(place) or table.usual_mark}

    def times(self, name: str) -> NDArray[np.float64]:
        """In seconds, with NaN where a cell is empty."""
        with contextlib.suppress(pa.ArrowException):  # ISO 8601 needs no more than this
            moments = self._strings(name).cast(pa.timestamp("us")).cast(pa.int64())
            return np.asarray(moments.to_numpy() / 1e6)
        cells, codes = self.coded(name)
        if self.table.proven(self.table.place(name), {_YEAR_FIRST}, borrowing=False):
            raise self.refusal(
                0, name, "its dates may have the year first or last. Write them as 2024-12-31."
            )

        def parsed(code: int) -> float:
            def refusal(problem: str) -> PotluckError:
                return self.refusal(
                    int(np.argmax(codes == code)), name, f'"{printable(cells[code], 40)}" {problem}'
                )

            def day_first() -> bool:
                if len(orders := self.table.proven(self.table.place(name), {True, False})) != 1:
                    raise refusal("may have the day or the month first. Write dates as 2024-12-31.")
                return bool(*orders)

            value = math.nan if numbers.is_blank(cells[code]) else dates.parse_date(cells[code], day_first)
            if value is None:
                raise refusal("is not a date. Write dates as 2024-12-31.")
            return value

        return np.array([parsed(code) for code in range(len(cells))])[codes]

    def _strings(self, name: str, trimmed: bool = True) -> Any:
        column = self.column(name)
        if pa.types.is_nested(column.type):
            cells = (None if cell is None else json.dumps(cell, default=str) for cell in column.to_pylist())
            column = pa.array(cells, pa.string())
        elif pa.types.is_timestamp(column.type):
            column = column.cast(pa.timestamp("us"), safe=False)  # which is in UTC
        try:
            column = column.cast(pa.string()).fill_null("")
        except pa.ArrowException:
            raise self.refusal(0, name, f"it holds {column.type}. Name it in [data] ignore.") from None
        return pc.utf8_trim_whitespace(column) if trimmed else column

    def _from_text(self, name: str) -> NDArray[np.float64]:
        strings, place = self._strings(name), self.table.place(name)

        if _all_match(strings, numbers.PLAIN) or (
            _all_match(strings, _SIMPLE) and self.table.settle(place, ".") == "."
        ):
            plain = pc.if_else(
                pc.equal(strings, ""), pa.scalar(None, pa.string()), pc.utf8_ltrim(strings, "+")
            )
            return np.asarray(plain.cast(pa.float64()).to_numpy(zero_copy_only=False)[:, None])
        cells, codes = self.coded(name)
        if any(cell.startswith("[") for cell in cells):
            with contextlib.suppress(ValueError, TypeError, pa.ArrowException):
                return self._from_lists(name, pa.array([json.loads(c or "null") for c in cells]).take(codes))

        def parsed(code: int) -> float:
            cell = cells[code]

            def refusal(problem: str) -> PotluckError:
                return self.refusal(int(np.argmax(codes == code)), name, f'"{printable(cell, 40)}" {problem}')

            def settle() -> str:
                digits = re.findall(numbers.DOUBTFUL, unicodedata.normalize("NFKC", cell))[0]
                if mark := self.table.settle(place, sign := digits[-4]):
                    return mark
                other = set(self.table.trained_marks.get(place, ())) - {sign}
                trained = f", and the training data had decimal {'commas' if ',' in other else 'points'}"
                raise refusal(
                    f'has a "{sign}" that may group digits or start decimals{trained if other else ""}. '
                    f"Write {digits.replace(sign, '')} or {digits}0."
                )

            value = math.nan if numbers.is_blank(cell) else numbers.parse_number(cell, settle)
            if value is None:
                raise refusal("is not a number. Mend it, or name the column in [data] categorical or ignore.")
            return value

        return np.array([parsed(code) for code in range(len(cells))])[codes, None]

    def _from_lists(self, name: str, column: Any) -> NDArray[np.float64]:
        while hasattr(column.type, "value_type"):
            lengths = column.value_lengths().fill_null(-1).to_numpy()
            if (other := (lengths != lengths.max()) | (lengths < 1)).any():
                raise self.refusal(
                    int(other.argmax()), name, "its list is shorter than others. Make them alike."
                )
            column = column.flatten()
        if not _is_numeric(column.type):
            raise self.refusal(0, name, "its lists do not hold numbers. Name it in [data] ignore.")
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)).reshape(
            len(self), -1
        )


def _all_match(strings: Any, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(pc.unique(strings), f"^$|{pattern}")).as_py())


def _any_match(strings: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(strings, pattern)).as_py())


def _is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _is_numeric(kind: Any) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)
