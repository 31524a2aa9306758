"""Which row of a table is its header. A record must never pass for one: column names leave the device."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple, Sequence

from potluck.data.dates import is_date
from potluck.data.names import listed, name_key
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
_UNIT_NAMES = (
    "[kcdmnμu]?m|[kmμu]?g|[mμun]?s|[dcm]?l|[kmg]?(?:wh?|hz|b)|[mk]?(?:v|a|j|n)|[hkm]?pa|m?bar|m?mol|k?cal|"
    "deg ?[cf]?|[°o] ?[cf]|°|[cfkhdt%‰$€£¥₹]|in|ft|mi|lbs?|oz|psi|mmhg|mph|kph|[rb]pm|pp[mb]|db|"
    "(?:sec|second|min|minute|hr|hour|day|week|month|yr|year|degree|metre|meter|gram|unit|count)s?|"
    "lu?x|rad|ha|pcs|percent|celsius|dollars?|euros?|usd|eur|gbp|chf"
)
_POWER = rf"(?:{_UNIT_NAMES})(?:\^?[-\u2212]?[123])?"
# As name_key spells them: cm, kg/m2, 1/s, or anything in brackets that starts with no number.
_UNIT = re.compile(
    rf"(?:1(?=/)|{_POWER})(?:[/*·. ]{_POWER})*\.?|[(\[](?:1/|-?[^\d(\[{{\"'.-]|-(?=[)\]])).*(?<=[)\]])"
)
_NO_UNIT = re.compile(r"-*|[\u2013\u2014]|(?:yy|mm|dd|hh)[ymdhst:/. -]+|utc|text")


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
        header = _given(wide or filled, options.header, options.expected)
        return header._replace(rows_above=header.rows_above + (header.rows_above == _units_row(filled)))
    units = _units_row(filled)
    wide = [row for row in wide if row[0] != units]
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
        below = [row for at, row in filled if at > place and at != units and row != cells]
        if _is_header(_names(cells), below, wanted):
            if not labelled and place - 1 in dict(candidates) and not _is_title(rows[place - 1]):
                raise PotluckError(
                    f"rows {place} and {place + 1} both look like column names. Keep one of them; or if row "
                    f"{place + 1} is a record, mend the words that it has in place of numbers.",
                    Code.BAD_CELL,
                )
            return Header(_names(cells), place + 1 + (place + 1 == units))
    raise PotluckError(
        f"it seems to have no header: row {first[0] + 1} looks like a record, not like column names. Put a "
        "row "
        'of names above it, or list them in the job, as [data] header = ["age", "job", ...].',
        Code.NO_HEADER,
    )


def _units_row(filled: Sequence[tuple[int, list[str]]]) -> int | None:
    """The place of one that has nothing but units, between a row of words and columns of numbers."""
    for at, ((before, above), (place, cells)) in enumerate(zip(filled[:20], filled[1:])):
        keys = [name_key(cell) for cell in cells]
        if (
            before + 1 < place
            or any(map(_is_value, above))
            or _filled(above[1:]) < max(1, _extent(cells) - 1)
        ):
            continue
        if not all(_UNIT.fullmatch(key) or _NO_UNIT.fullmatch(key) for key in keys):
            continue
        columns = [
            {name_key(row[n]) for _, row in filled[at + 2 :] if n < len(row)} for n in range(len(keys))
        ]
        own = [(key, column) for key, column in zip(keys, columns) if _UNIT.fullmatch(key)]
        if _is_title(above) and all(key.isalpha() for key in keys) and len(set(keys)) == len(keys):
            continue  # these could be the names
        if any(_holds_numbers(column) for _, column in own) and not any(key in column for key, column in own):
            return place
    return None


def _is_title(cells: list[str]) -> bool:
    """A sentence or a comment that has separators in it."""
    return bool(cells) and (
        len(re.sub(r"[(\[].*", "", cells[0]).split()) > 2 or cells[0].startswith("#") or ":" in cells[0]
    )


def _given(rows: Sequence[tuple[int, list[str]]], names: list[str], expected: list[str]) -> Header:
    place, cells = rows[0]
    keys = sorted(map(name_key, filter(str.strip, _names(cells))))
    # Another device's copy may well have a header, and rows to predict on have no label.
    if keys == sorted(map(name_key, names)) or (expected and set(map(name_key, expected)) <= set(keys)):
        return Header(_names(cells), place + 1)
    if not _extent(cells) <= len(names) <= len(cells):
        advice = f" Put a row of names above it, with {listed(expected)}." if expected else ""
        raise PotluckError(
            f"[data] header has {len(names)} names, and row {place + 1} has {_extent(cells)} cells.{advice}"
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
    # Names among numbers could be mistyped cells, so they must outnumber the signs of a record. A whole
    # number is none, since a column may be named for a year.
    amounts = sum(is_number(key) and not key.isdigit() for key in over_numbers)
    if 2 * names > len(over_numbers) and names > sum(recurs) + amounts:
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
