"""Durations, sizes and counts, as people type and read them."""

from __future__ import annotations

import math
import re

from potluck.errors import PotluckError

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_QUANTITY = re.compile(r"\s*(\d{1,12}(?:\.\d+)?)\s*([a-z]*)\s*")


def parse_duration(text: str) -> float:
    match = _QUANTITY.fullmatch(text.lower())
    if not match or match[2] not in _SECONDS:
        raise PotluckError(f'"{text}" is not a duration. Give seconds, or text such as "10m", "6h" or "7d".')
    return float(match[1]) * _SECONDS[match[2]]


def parse_size(text: str) -> int:
    match = _QUANTITY.fullmatch(text.lower())
    unit = re.fullmatch(r"(?:([kmgt])(i?))?b?", match[2]) if match else None
    # A small number with no unit was meant as something other than bytes.
    if not match or not unit or (not match[2] and 0 < float(match[1]) < 1_000_000):
        raise PotluckError(f'"{text}" is not a size. Give text such as "500MB", "4GB" or "2GiB".')
    power = " kmgt".index(unit[1] or " ")
    return int(float(match[1]) * (1024 if unit[2] else 1000) ** power)


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.0f} B" if unit == "B" else f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def format_duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def format_share(share: float, decimals: int = 0) -> str:
    """Only all is 100%, and only none is 0%."""
    for places in range(decimals, 7):
        if share in (0, 1) or round(100 * share, places) not in (0, 100):
            break
    return f"{share:.{places}%}"


def format_number(value: float, digits: int = 4) -> str:
    """With no exponent, unless it would take over a dozen zeros."""
    if not 1e-12 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    text = f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
