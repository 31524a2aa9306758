"""What a job asks of data, and what the readers find out while they go through it."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Callable, List, Literal, NamedTuple, Sequence, Union

from numpy.typing import NDArray

from potluck.errors import Code, PotluckError

Kind = Literal["arrays", "table", "images", "text"]
# Gives the tokens of each text. A text that is None stands for the end of a document.
Tokenize = Callable[[Sequence[Union[str, None]]], List[List[int]]]


class Part(NamedTuple):
    """Some samples, as a reader gives them."""

    x: NDArray[Any]
    y: NDArray[Any] | list[str]


@dataclass
class Reading:
    """Readers fill in what is None, so later files are held to what the first one was."""

    # "any" takes whatever the labels look like.
    targets: Literal["classes", "numbers", "tokens", "any"] = "classes"
    label: str | None = None
    columns: Sequence[str] | None = None
    # If given, labels are numbered by their place here, and others are refused.
    classes: Sequence[str] | None = None
    # The job knows its classes by number only, so names would mean something else on each device.
    numbered: bool = False
    size: tuple[int, int] | None = None
    grey: bool = False
    tokenize: Tokenize | None = None
    sequence_length: int = 128
    # Only count and name: no job has said yet which columns it takes, or at what size.
    survey: bool = False
    # Of a folder that holds several splits, take the one to score on.
    for_scoring: bool = False
    # Where temporary files go.
    scratch: Path | None = None

    kind: Kind | None = None
    # The names that a file gives to its class numbers.
    declared: Sequence[str] | None = None
    # Of a table's row, if a cell may hold several values.
    width: int | None = None
    skipped: int = 0
    first_skipped: str = ""
    resized: int = 0

    def found(self, kind: Kind) -> None:
        if self.kind not in (None, kind):
            raise PotluckError(
                f"it mixes {self.kind} and {kind}. Keep one kind of data in it.", Code.WRONG_KIND
            )
        if self.targets == "tokens" and kind != "text":
            raise PotluckError(
                "a language model needs text. Give .txt, .jsonl or Parquet files.", Code.WRONG_KIND
            )
        if self.targets in ("classes", "numbers") and kind == "text":
            raise PotluckError(
                'it is text, which only a language model takes. Name one with "hf:".', Code.WRONG_KIND
            )
        self.kind = kind

    def for_more(self, classes: Sequence[str] | None) -> Reading:
        """For other data that must match what has been read."""
        return replace(
            self,
            classes=classes,
            numbered=classes is None,
            kind=None,
            declared=None,
            skipped=0,
            first_skipped="",
            resized=0,
        )

    def skip(self, name: str, cause: str) -> None:
        self.skipped += 1
        self.first_skipped = self.first_skipped or f"{name} ({cause})"


def tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split())


def name_key(name: str) -> str:
    """Names of columns and classes match if these do."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold()
