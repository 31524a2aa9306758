"""Text that came from somebody else."""

from __future__ import annotations

import difflib
from typing import Iterable


def printable(text: str, limit: int = 500) -> str:
    """One bounded line with no control characters, which could drive a terminal or forge a log line."""
    return "".join(character if character.isprintable() else " " for character in text[:limit]).strip()


def suggest(word: str, choices: Iterable[str]) -> str:
    """The sentence that follows "no such thing": the nearest choice, or else all of them."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1)
    if nearest:
        return f'Did you mean "{by_lower[nearest[0]]}"?'
    return f"Choose from: {', '.join(by_lower.values())}." if by_lower else "It takes none."
