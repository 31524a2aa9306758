"""CSV for people to open in a spreadsheet."""

from __future__ import annotations

import csv
import io
import json
from typing import Any, Iterable

from potluck.text import printable


def as_csv(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel guesses another encoding


def _cell(value: Any) -> Any:
    if value is None or isinstance(value, (int, float)):
        return value
    text = printable(
        value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False), 30_000
    )
    # A spreadsheet would run these as formulas.
    formula = text.startswith(("=", "+", "-", "@")) and not text[1:].isdigit()
    return f"'{text}" if formula else text
