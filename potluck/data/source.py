"""Data that has been opened, and an account of what was left out of it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Callable, Iterator, Literal, NamedTuple

from potluck.data.labels import Labels
from potluck.errors import PotluckError
from potluck.text import printable
from potluck.units import count

Kind = Literal["arrays", "table", "images", "text"]
_UNREADABLE_SHARE = 0.05


def in_words(kind: Kind) -> str:
    return "a table" if kind == "table" else kind


class Part(NamedTuple):
    """Some samples. By the source's kind, `x` is an array, `Rows`, `Picture`s, or lines of text."""

    x: Any
    y: Labels | None = None


class Skipped:
    """Each file or sample that is not used, with the reason."""

    def __init__(self) -> None:
        self.reasons: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self.reasons)

    def add(self, name: str, reason: str) -> None:
        self.reasons.setdefault(name, reason)

    @property
    def notices(self) -> list[str]:
        examples = {reason: name for name, reason in reversed(list(self.reasons.items()))}
        return [
            f"skipped {count(number, 'item' if ': ' in examples[reason] else 'file')}, such as "
            f"{printable(examples[reason], 120)} ({reason})"
            for reason, number in Counter(self.reasons.values()).most_common(5)
        ]


class Losses:
    """A few images may be unreadable. More would change what the data is."""

    def __init__(self, skipped: Skipped) -> None:
        self._skipped = skipped
        self._seen: Counter[str] = Counter()
        self._lost: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def note(self, name: str, label: str, trouble: Exception | None) -> None:
        self._seen[label] += 1
        if trouble:
            self._lost[label] += 1
            self._examples.setdefault(label, f"{printable(name, 120)} ({trouble})")
            self._skipped.add(name, str(trouble))

    def check(self) -> None:
        lost, seen = sum(self._lost.values()), sum(self._seen.values())
        for label, number in self._lost.most_common():
            whose = f' of the class "{printable(label, 40)}"' if label else ""
            if 2 * number > self._seen[label]:
                share = f"{number:,} of the {self._seen[label]:,} images{whose}"
            elif lost > max(2, _UNREADABLE_SHARE * seen):
                share = f"{lost:,} of its {seen:,} images"
            else:
                continue
            raise PotluckError(
                f"{share} cannot be read, such as {self._examples[label]}. Mend or remove them."
            )


@dataclass
class Source:
    kind: Kind
    parts: Callable[[], Iterator[Part]]  # it can be gone through again
    name: str = ""
    skipped: Skipped = field(default_factory=Skipped)
    label: list[str] = field(default_factory=list)  # the columns, where labels come from a table
    columns: list[str] = field(default_factory=list)  # a table's inputs
    # The names that its format lists for the classes, in their order.
    declared: list[str] | None = None
    # If labels are absent and seem to have been meant: what to do about it.
    unlabelled: str = ""
    # What inputs have to say of it, once they have read it.
    notices: list[str] = field(default_factory=list)
    cut: int = 0  # samples that were too long
