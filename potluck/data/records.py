"""Tables whose rows are Python values: JSON, spreadsheets, and the rows that `predict` is given."""

from __future__ import annotations

import datetime
import itertools
import json
import re
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from potluck.data.decoding import open_text
from potluck.data.header import LOOKED_AT, find_header
from potluck.data.names import listed, name_key
from potluck.data.options import Options
from potluck.data.table import Batch, Table
from potluck.errors import PotluckError, first_line

_ROWS_AT_ONCE = 2000


def table_of(name: str, records: Callable[[], Iterable[tuple[int, Mapping[Any, Any]]]], unit: str) -> Table:
    """Each record comes with its number. A key that it lacks is an empty cell."""
    header: dict[str, str] = {}
    for keys in dict.fromkeys(tuple(record) for _, record in records()):
        for key in keys:
            header.setdefault(name_key(str(key)), str(key))

    def rows() -> Iterator[tuple[int, list[Any]]]:
        keys: dict[Any, str] = {}
        for number, record in records():
            cells = {
                keys.get(k) or keys.setdefault(k, name_key(str(k))): value for k, value in record.items()
            }
            yield number, [cells.get(key) for key in header]

    return Table(name, list(header.values()), lambda: _batches(rows()), unit=unit, typed=True)


def open_json(path: Path, _options: Options) -> Table:
    """One object on each line, or one list of objects."""
    with open_text(path) as file:
        whole = file.read(1000).lstrip().startswith("[")

    def records() -> Iterator[tuple[int, Mapping[str, Any]]]:
        with open_text(path) as file:
            lines = (line.strip().lstrip("\ufeff") for line in file)
            values = _parsed(file.read()) if whole else (_parsed(line) if line else {} for line in lines)
            for number, record in enumerate(values or [None], start=1):
                if not isinstance(record, dict):
                    what = f"record {number}" if whole else f"line {number}"
                    raise PotluckError(
                        f'{what} is not one whole JSON object, such as {{"text": "..."}}. Mend it.'
                    )
                if record and all(isinstance(value, dict) for value in record.values()):
                    raise PotluckError(
                        'its records are nested by key. Save a list of them, as to_json(orient="records") '
                        "does."
                    )
                if record:
                    yield number, record

    return table_of(path.name, records, "record" if whole else "line")


def open_spreadsheet(path: Path, options: Options) -> Table:
    """The library holds a whole sheet in memory. A sheet has about a million rows at most."""
    import python_calamine

    try:
        book = python_calamine.CalamineWorkbook.from_path(str(path))
        sheets = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names
        }
    except python_calamine.CalamineError as error:
        raise PotluckError(f"it is cut short, or is no spreadsheet ({first_line(error)}).") from None
    tables, problems = {}, []
    for name, rows in sheets.items():
        try:
            header = find_header(
                [[cell_text(cell) or "" for cell in row] for row in rows[:LOOKED_AT]], options
            )
        except PotluckError as error:
            problems += [error] if rows else []
            continue
        wanted = set(map(name_key, options.named_columns))
        if len(rows) > header.rows_above and (len(sheets) == 1 or wanted <= set(map(name_key, header.names))):
            tables[name] = header, rows
    if len(tables) > 1:
        raise PotluckError(
            f"it has several sheets with tables: {listed(list(tables))}. Save the one to use alone."
        )
    if not tables:
        raise problems[0] if problems else PotluckError("no sheet of it has a table with the job's columns.")
    ((header, rows),) = tables.values()

    def numbered() -> Iterator[tuple[int, Sequence[Any]]]:
        below = itertools.islice(enumerate(rows, start=1), header.rows_above, None)
        return ((number, row) for number, row in below if any(str(cell).strip() for cell in row))

    return Table(path.name, header.names, lambda: _batches(numbered()), typed=True)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _batches(rows: Iterator[tuple[int, Sequence[Any]]]) -> Iterator[Batch]:
    while group := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        columns = zip(*(cells for _, cells in group))
        yield np.array([n for n, _ in group]), [pa.array(map(cell_text, c), pa.string()) for c in columns]


def cell_text(value: Any) -> str | None:
    value = value.tolist() if isinstance(value, (np.ndarray, np.number, np.bool_)) else value
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, float):
        # As 1.234, a number that is in no doubt here would be in doubt as text.
        return (
            str(int(value))
            if value.is_integer() and abs(value) < 1e15
            else re.sub(r"(\.\d{3})$", r"\g<1>0", repr(value))
        )
    if isinstance(value, (list, tuple, dict)):
        return json.dumps(value, default=str)
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    return None if value is None else str(value)
