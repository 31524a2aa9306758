"""Text that came from somebody else."""

from __future__ import annotations

import difflib
import re
from typing import Iterable

# Control characters, line separators, marks that reverse the text, and halves of surrogate pairs.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, limit: int = 500) -> str:
    """One bounded line with no control characters, which could drive a terminal or forge a log line."""
    return _UNPRINTABLE.sub(" ", text[:limit]).strip()


def suggest(word: str, choices: Iterable[str]) -> str:
    """The sentence that follows "no such thing": the nearest choice, or else all of them."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1)
    if nearest:
        return f'Did you mean "{by_lower[nearest[0]]}"?'
    return f"Choose from: {', '.join(by_lower.values())}." if by_lower else "It takes none."
