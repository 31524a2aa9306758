"""Which row of a table is its header. A record must never pass for one: column names leave the device."""

from __future__ import annotations

import re
from collections import Counter
from typing import List, Tuple

from potluck.data.reading import name_key
from potluck.data.tables import USUAL_LABELS
from potluck.errors import Code, PotluckError

Row = Tuple[int, List[str]]  # with its line number
NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")
_ABSENT = re.compile(r"|[?.*_\-\u2013\u2014]+|#?n\.?/?a\.?|nan|null|none|nil|unknown|missing")
# Such as "12 kg", "$5" or "<3". A name may start with a digit too, but then it proves nothing.
_AMOUNT = re.compile(r"\W*\d")


def header_place(rows: list[Row], label: str | None) -> int:
    """Titles and notes may stand above it."""
    wanted = {name_key(label)} if label else set(USUAL_LABELS)
    width = Counter(_filled(cells) for _, cells in reversed(rows)).most_common(1)[0][0]
    wide = [
        place
        for place, (_, cells) in enumerate(rows)
        if _filled(cells) >= width or (_filled(cells) == width - 1 and not cells[0].strip())  # pandas' index
    ]
    numeric = [place for place in wide if any(map(NUMBER.fullmatch, rows[place][1]))]
    above = [place for place in wide if place < min(numeric, default=len(rows))]
    labelled = [place for place in above or wide[:1] if wanted & set(map(name_key, rows[place][1]))]
    place = labelled[0] if labelled else above[-1] if above and numeric else wide[0]
    line, cells = rows[place]
    if not _is_header(cells, [below for _, below in rows[place + 1 :] if below != cells], wanted):
        raise PotluckError(
            f"it seems to have no header: row {line} looks like a record, not like column names. "
            "Put a row of names above it.",
            Code.NO_HEADER,
        )
    return place


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_header(cells: list[str], below: list[list[str]], wanted: set[str]) -> bool:
    """It takes a sign: names above columns of numbers, the label's name, or columns that are counted off."""
    keys = [name_key(cell) for cell in cells]
    columns = [{name_key(row[place]) for row in below if place < len(row)} for place in range(len(keys))]
    recurs = [bool(key) and key in column for key, column in zip(keys, columns)]
    over_numbers = [key for key, column in zip(keys, columns) if key and _holds_numbers(column)]
    names = sum(not (_ABSENT.fullmatch(key) or _AMOUNT.match(key)) for key in over_numbers)
    # One name among numbers could be a mistyped cell, so it counts only if no cell recurs in its column.
    if 2 * names > len(over_numbers) and (names > 1 or not any(recurs)):
        return True
    if any(key in wanted and not again for key, again in zip(keys, recurs)):
        return True
    numbers = [key for key in keys if NUMBER.fullmatch(key)]
    counted_off = len(numbers) > 1 and numbers == [str(number) for number in range(len(numbers))]  # by pandas
    texts_recur = any(again for key, again in zip(keys, recurs) if not NUMBER.fullmatch(key))
    return not texts_recur and (counted_off or (not below and not numbers))


def _holds_numbers(column: set[str]) -> bool:
    present = [cell for cell in column if not _ABSENT.fullmatch(cell)]
    return 2 * sum(bool(_AMOUNT.match(cell)) for cell in present) > len(present)
