"""Numbers as people write them in cells."""

from __future__ import annotations

import math
import re
import unicodedata
from typing import Callable, Literal

from potluck.data.names import MISSING

Mark = Literal[".", ","]  # before the decimals
# These mean the same everywhere, so a library can convert them. 1.234 is not among them.
PLAIN = r"^[-+]?(\d+|\d+\.(\d{0,2}|\d{4,})|(0|\d{4,})?\.\d+|\d+\.?\d*[eE][-+]?\d+)$"
DOUBTFUL = r"[1-9]\d{0,2}[.,]\d{3}"
_SIGNED = re.compile(r"([-+]?)[$€£¥₹]? ?([-+]?)([\d.,][\d.,' \u2019]*?)([eE][-+]?\d+)? ?([%$€£¥₹]?)")
_FORMS = {
    ".": re.compile(r"(\d+|\d{1,3}([,' \u2019]\d{3})+|\d{1,2}(,\d\d)+,\d{3})(\.\d*)?|\.\d+"),
    ",": re.compile(r"(\d+|\d{1,3}([.' \u2019]\d{3})+)(,\d*)?|,\d+"),
}
_TRUTHS = {"true": 1.0, "false": 0.0}
_BLANKS = MISSING | {"-", "--", ".", "\u2013", "\u2014", "none", "nil"}


def is_blank(cell: str) -> bool:
    """Among numbers, more words can only mean that there is none."""
    return cell.strip().casefold() in _BLANKS


def is_number(cell: str) -> bool:
    return parse_number(cell, lambda: ".") is not None


def decimal_mark(cell: str) -> str | None:
    """The one that the cell proves its column to have."""
    parts = _SIGNED.fullmatch(_cleaned(cell))
    marks = _possible_marks(parts[3], parts[4]) if parts else []
    return marks[0] if len(marks) == 1 else None


def parse_number(cell: str, settle: Callable[[], str]) -> float | None:
    """None if it is no number. `settle` gives the decimal mark, where the cell alone leaves it in doubt."""
    text = _cleaned(cell)
    if text.casefold() in _TRUTHS:
        return _TRUTHS[text.casefold()]
    if text.casefold().lstrip("+-") in ("inf", "infinity"):
        return math.inf
    parts = _SIGNED.fullmatch(text)
    if not (parts and (marks := _possible_marks(parts[3], parts[4]))) or (parts[1] and parts[2]):
        return None
    mark = settle() if len(marks) > 1 and re.fullmatch(DOUBTFUL, parts[3]) else marks[0]
    digits = re.sub(rf"[^\d{mark}]", "", parts[3]).replace(mark, ".")
    return float(f"{parts[1]}{parts[2]}{digits}{parts[4] or ''}") / (100 if parts[5] == "%" else 1)


def _cleaned(cell: str) -> str:
    return (
        cell.strip() if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("\u2212", "-").strip()
    )


def _possible_marks(digits: str, exponent: str | None) -> list[str]:
    marks = [mark for mark, form in _FORMS.items() if form.fullmatch(digits)]
    ungrouped = exponent or digits.startswith("0")
    return [mark for mark in marks if mark in digits] or marks if ungrouped else marks
