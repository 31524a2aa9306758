"""Dates and times as people write them in cells."""

from __future__ import annotations

import datetime
import re
from typing import Callable, Iterable

import dateutil.parser

_NUMERIC = re.compile(r"(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)(?=$|[ T,])")
_YEAR_FIRST = re.compile(r"(1[6-9]|2[0-2])\d\d(-\d\d$|([-/.])\d\d?\3\d\d?(?=$|[ T_]))")
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_IN_WORDS = re.compile(
    rf"(?i)([a-z]{{3,9}},? )?(\d\d?(st|nd|rd|th|\.)?[ -])?({_MONTHS})[a-z]{{0,6}}\.?[ -]"
    r"(\d\d?(st|nd|rd|th)?,? )?(\d{4}|(?<=-)\d\d)(?=$|[ ,])"
)
_FIRST_YEAR = 1940  # that two digits stand for
_EPOCH = datetime.datetime(1970, 1, 1)


def is_date(cell: str) -> bool:
    return parse_date(cell, lambda: True) is not None


def shows_day_first(cell: str) -> bool | None:
    """What the cell proves of its column's order, if it proves anything."""
    if not (parts := _NUMERIC.match(cell)):
        return None
    return True if int(parts[1]) > 12 or parts[2] == "." else False if int(parts[3]) > 12 else None


def may_start_with_the_year(cells: Iterable[str]) -> bool:
    """As 24-01-31 may. In such a column it is the last part that runs through the days."""
    short = [parts for parts in map(_NUMERIC.match, cells) if parts and len(parts[4]) == 2]
    firsts, lasts = ({int(parts[group]) for parts in short} for group in (1, 4))
    return len(lasts) > max(3, len(firsts)) and max(lasts) <= 31 and min(firsts) > 12


def parse_date(cell: str, settle: Callable[[], bool]) -> float | None:
    """Seconds since 1970, in UTC if it names a zone. `settle` says whether the day comes first."""
    parts = _NUMERIC.match(cell)
    if len(cell) > 50 or not (parts or _YEAR_FIRST.match(cell) or _IN_WORDS.match(cell)):
        return None
    day_first = shows_day_first(cell)
    cell = f"1-{cell}" if re.fullmatch(r"[A-Za-z]+\.?-\d\d", cell) else cell  # Excel's month and year
    if parts and day_first is None and int(parts[1]) != int(parts[3]):
        day_first = settle()
    try:
        moment = dateutil.parser.parse(
            cell, default=_EPOCH, dayfirst=bool(day_first), tzinfos=lambda _, offset: offset or 0
        )
        if not re.search(r"\d{4}", cell[:20]):  # the library would go by today's date
            moment = moment.replace(year=(moment.year - _FIRST_YEAR) % 100 + _FIRST_YEAR)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or datetime.timezone.utc).timestamp()
