"""When two names of a column, a class or a category are the same."""

from __future__ import annotations

import re
import unicodedata
from typing import Sequence

from potluck.text import printable

MAX_CLASSES = 100_000
# How tools write a cell that has no value. "None" is not among them, since it is often a category.
MISSING = frozenset(("", "?", "na", "n/a", "n.a.", "#n/a", "nan", "<na>", "nat", "null", "\\n"))
_WHOLE = re.compile(r"[-+]?\d{1,15}([.,]0*)?|[-+]?\d\.\d+[eE]\+\d\d")


def tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split())


def name_key(name: str) -> str:
    """Names of columns match if these do."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold()


def whole_number(text: str) -> int | None:
    if not _WHOLE.fullmatch(text) or re.search(r"\d,000$", text):
        return None
    value = float(text.replace(",", "."))
    return int(value) if value.is_integer() else None


def spelling(value: str) -> str:
    """A class or a category, less the differences that never count: 1.0 is 1, and "yes." is "yes"."""
    text = tidy(unicodedata.normalize("NFKC", value)).replace("\u2212", "-")
    whole = whole_number(text)
    if whole is not None:
        return str(whole)
    return text[:-1] if re.search(r"\w\w\.$|^-?\d+\.\d{3}0$", text) else text


def value_key(value: str) -> str:
    return spelling(value).casefold()


def is_missing(value: str) -> bool:
    return name_key(value) in MISSING


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
    return ", ".join(printable(name, 40) for name in names[:8]) + more
