"""Which row of a table is its header. A record must never pass for one: column names leave the device."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple, Sequence

from potluck.data.dates import is_date
from potluck.data.names import name_key
from potluck.data.numbers import is_blank, is_number
from potluck.data.options import Options
from potluck.errors import Code, PotluckError

LOOKED_AT = 1000
USUAL_LABELS = ("label", "labels", "class", "target", "y")
_USUAL_NAMES = frozenset(
    [
        "text",
        "sentence",
        "review",
        "message",
        "content",
        "body",
        "title",
        "category",
        "intent",
        "sentiment",
        "topic",
        "tags",
        "prompt",
        "completion",
        "response",
        "question",
        "answer",
        "messages",
        "id",
        "name",
        "date",
        "time",
        "timestamp",
        "file",
        "file_name",
        "filename",
        "image",
    ]
)
# Such as "12 kg", "$5" or "<3". A name may start with a digit too, but then it proves nothing.
_AMOUNT = re.compile(r"\W*\d")


class Header(NamedTuple):
    names: list[str]
    rows_above: int  # the data


def find_header(rows: Sequence[list[str]], options: Options) -> Header:
    """`rows` are the first ones, with those that are empty. Titles and notes may stand above the header."""
    filled = [(place, cells) for place, cells in enumerate(rows) if _filled(cells)]
    if not filled:
        raise PotluckError("it holds no samples.")
    wanted = set(map(name_key, [*options.named_columns, *options.expected])) or set(USUAL_LABELS)
    width = Counter(_extent(cells) for _, cells in reversed(filled)).most_common(1)[0][0]
    # A header may leave its first cell empty, as pandas does. A title fills few, whatever its extent.
    wide = [
        (place, cells) for place, cells in filled if _extent(cells) >= width and 2 * _filled(cells) >= width
    ]
    if options.header:
        return _given(wide or filled, options.header)
    numeric = [place for place, cells in wide if any(map(_is_value, cells))]
    above = [row for row in wide if row[0] < min(numeric, default=len(rows))]
    worded = [row for row in wide[:20] if row[0] not in numeric] or wide[:1]
    labelled = [row for row in (*wide[:1], *worded) if wanted & set(map(name_key, _names(row[1])))]
    first = (wide or filled)[0]
    candidates = (
        labelled[:1]
        or [row for row in above[:20] if all(map(str.strip, row[1][1:width]))][:: -1 if numeric else 1]
    )
    for place, cells in (*(row for row in candidates if row[0] < filled[-1][0]), first):
        if _is_header(
            _names(cells), [below for at, below in filled if at > place and below != cells], wanted
        ):
            return Header(_names(cells), place + 1)
    raise PotluckError(
        f"it seems to have no header: row {first[0] + 1} looks like a record, not like column names. Put a "
        "row "
        'of names above it, or list them in the job, as [data] header = ["age", "job", ...].',
        Code.NO_HEADER,
    )


def _given(rows: Sequence[tuple[int, list[str]]], names: list[str]) -> Header:
    place, cells = rows[0]
    if sorted(map(name_key, filter(str.strip, _names(cells)))) == sorted(map(name_key, names)):
        return Header(_names(cells), place + 1)  # another device's copy may well have one
    if not _extent(cells) <= len(names) <= len(cells):
        raise PotluckError(
            f"[data] header has {len(names)} names, and row {place + 1} has {_extent(cells)} cells."
        )
    columns = list(zip(*(below for _, below in rows[1:] if len(below) == len(cells))))
    over_numbers = [cell for cell, column in zip(cells, columns) if _holds_numbers(set(column))]
    if over_numbers and not any(is_blank(cell) or _AMOUNT.match(cell) for cell in over_numbers):
        raise PotluckError(f"row {place + 1} is a header of its own, with other names than [data] header.")
    return Header(names, place)


def _names(cells: list[str]) -> list[str]:
    """NumPy writes the header as a comment."""
    return [re.sub(r"^#+ ", "", cells[0].lstrip("\ufeff")), *cells[1:]]


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _extent(cells: list[str]) -> int:
    return max((place + 1 for place, cell in enumerate(cells) if cell.strip()), default=0)


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell.strip())


def _is_header(cells: list[str], below: list[list[str]], wanted: set[str]) -> bool:
    """It takes a sign: names above numbers or categories, a name that is expected, or columns counted off."""
    keys = [name_key(cell) for cell in cells]
    columns = [Counter(name_key(row[at]) for row in below if at < len(row)) for at in range(len(keys))]
    recurs = [bool(key) and key in column for key, column in zip(keys, columns)]
    over_numbers = [key for key, column in zip(keys, columns) if key and _holds_numbers(set(column))]
    names = sum(
        not (is_blank(key) or key in ("unknown", "missing") or _AMOUNT.match(key)) for key in over_numbers
    )
    # One name among numbers could be a mistyped cell, so it counts only if no cell recurs in its column.
    if 2 * names > len(over_numbers) and (names > 1 or not any(recurs)):
        return True
    if any(key in wanted and not again for key, again in zip(keys, recurs)):
        return True
    numbers = [key for key in keys if is_number(key)]
    if any(again for key, again in zip(keys, recurs) if key not in numbers):
        return False
    if numbers:
        return len(numbers) > 1 and numbers == [str(number) for number in range(len(numbers))]  # by pandas
    # In a column that has next to no value of its own, a record's would have come again.
    settled = not over_numbers and any(
        len(below) >= 30 and list(c.values()).count(1) < len(below) / 200 for c in columns
    )
    return not below or settled or any(key in _USUAL_NAMES for key in keys)


def _holds_numbers(column: set[str]) -> bool:
    present = [cell for cell in column if not is_blank(cell)]
    return 2 * sum(bool(_AMOUNT.match(cell)) for cell in present) > len(present)
