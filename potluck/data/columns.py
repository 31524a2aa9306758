"""Which of a table's columns is the label, and which are the model's inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

from potluck.data.dates import is_date
from potluck.data.header import USUAL_LABELS
from potluck.data.names import listed, name_key
from potluck.data.numbers import is_blank, is_number
from potluck.data.options import Options
from potluck.errors import Code, PotluckError

if TYPE_CHECKING:
    from potluck.data.table import Rows, Table

# What pandas calls the row numbers that it saved along.
_INDEXES = ("", "unnamed: 0", "__index_level_0__")


def find_label(table: Table, options: Options, taken: Sequence[str] = ()) -> list[str]:
    """Empty unless the table leaves no doubt. `taken` are columns that serve another purpose."""
    if options.label and options.form != "none":
        return [table.header[table.place(name, Code.NO_LABEL_COLUMN)] for name in options.label]
    names = _without(table.header, [*taken, *options.named_columns, *_INDEXES])
    if options.form == "none" or not (rows := next(table.rows(), None)):
        return []
    if len(names) == 1 and (taken or options.columns or options.time):
        return names
    usual = [name for name in names if name_key(name) in USUAL_LABELS]
    classes = [] if options.form == "numbers" else [name for name in names if _holds_names(rows, name)]
    if table.has("x") and (table.has("z") or classes):  # then y is an axis
        usual = _without(usual, ["y"])
    if usual:
        return usual if len(usual) == 1 else []
    # A column of names in the middle is more likely an input.
    return classes if len(classes) == 1 and classes[0] in (names[0], names[-1]) else []


def label_question(table: Table) -> str:
    return f"which column is the label? Name one of {listed(table.header)} with [data] label"


def find_inputs(table: Table, label: Sequence[str], options: Options) -> list[str]:
    if options.columns is None:
        for name in (*options.ignore, *options.categorical):
            table.place(name)  # a slip of the pen must not let a column in
        time = [options.time] if options.time else []
        return _without(table.header, [*label, *options.ignore, *options.series, *time, *_INDEXES])
    if not options.time and len(_without(options.columns, label)) < len(options.columns):
        raise PotluckError("[data] columns lists the label. A model must not see it, so take it out.")
    places = [table.place(name, Code.MISSING_COLUMN, number) for number, name in enumerate(options.columns)]
    return _without([table.header[place] for place in places], [*label, *options.ignore])


def _without(names: Sequence[str], others: Sequence[str]) -> list[str]:
    keys = set(map(name_key, others))
    return [name for name in names if name_key(name) not in keys]


def _holds_names(rows: Rows, name: str) -> bool:
    """Not numbers, dates, lists or sentences."""
    if rows.is_plain(name) or name == rows.table.images:
        return False
    cells = [cell for cell in rows.coded(name)[0][:1000] if not is_blank(cell)]
    if name_key(name) in ("text", "sentence") or (len(rows) >= 20 and 2 * len(cells) > min(len(rows), 1000)):
        return False
    truths = all(cell.casefold() in ("true", "false") for cell in cells)
    values = any((is_number(cell) and not truths) or is_date(cell) or cell.startswith("[") for cell in cells)
    return bool(cells) and not values and sum(cell.count(" ") for cell in cells) < 3 * len(cells)
