"""The ledger of what jobs with noise have spent of the data on this device."""

from __future__ import annotations

import functools
import hashlib
import heapq
import math
import operator
import threading
from pathlib import Path
from typing import List, Literal, Sequence

from pydantic import Field, ValidationError

from potluck.data.archives import files_in
from potluck.data.remote import is_url
from potluck.errors import Code, PotluckError
from potluck.files import write_file
from potluck.frozen import Frozen
from potluck.job.recipe import AnyRecipe
from potluck.job.spec import USUAL_DELTA
from potluck.privacy.accounting import Steps, epsilon_of, merged, shown_epsilon

_SAMPLED_FILES, _HEAD_BYTES = 32, 1 << 20


class Marks(Frozen):
    """What a data set is known by, whatever it is offered as. In doubt, two sets count as one."""

    places: List[str] = Field(default=[])  # so that data which grows or is edited stays the same set
    contents: List[str] = Field(default=[])  # so that data which is moved or copied does

    @classmethod
    def of(cls, source: str, paths: Sequence[Path]) -> Marks:
        files = (file for path in paths for file in (files_in(path) if path.is_dir() else [path]))
        largest = heapq.nlargest(_SAMPLED_FILES, files, key=lambda file: file.stat().st_size)
        places = [source] if is_url(source) else [str(path.resolve()) for path in paths]
        return cls(places=places, contents=[*map(_head, largest)])

    def overlap(self, other: Marks) -> bool:
        return bool(
            set(self.contents) & set(other.contents)
            or set(self.places) & other._above()
            or set(other.places) & self._above()
        )

    def __or__(self, other: Marks) -> Marks:
        return Marks(
            places=sorted({*self.places, *other.places}), contents=sorted({*self.contents, *other.contents})
        )

    def _above(self) -> set[str]:
        return {*self.places, *(str(folder) for place in self.places for folder in Path(place).parents)}


class _Entry(Frozen):
    job: str
    data: Marks  # none for served data
    steps: List[Steps]


class _Book(Frozen):
    format: Literal[1]
    entries: List[_Entry]


class Ledger:
    """It keeps the steps and not their epsilons, which would add up to far more. Every method blocks."""

    def __init__(self, path: Path, max_epsilon: float = 0.0) -> None:
        self._path, self._max_epsilon, self._lock = path, max_epsilon, threading.Lock()

    def spent(self, data: Marks) -> float:
        return epsilon_of(_on(data, self._read()), USUAL_DELTA)

    def check(self, job: str, recipe: AnyRecipe, data: Marks, price: Steps) -> None:
        """Refuses what `charge` would."""
        self._judge(job, recipe, data, _with(self._read(), job, data, price))

    def charge(self, job: str, recipe: AnyRecipe, data: Marks, price: Steps) -> float | None:
        """The update may leave once this returns. At the level "sample" it gives the job's epsilon."""
        with self._lock:
            epsilon = self._judge(job, recipe, data, entries := _with(self._read(), job, data, price))
            write_file(self._path, _Book(format=1, entries=entries).model_dump_json().encode(), private=True)
        return epsilon

    def _judge(self, job: str, recipe: AnyRecipe, data: Marks, entries: list[_Entry]) -> float | None:
        privacy, own = recipe.privacy, [steps for e in entries if e.job == job for steps in e.steps]
        assert privacy
        # Rounds can be counted with no accountant, which an agent need not have.
        epsilon = epsilon_of(own, privacy.risk) if privacy.noise_level == "sample" else None
        if (epsilon or 0) > (privacy.epsilon or math.inf) or (
            sum(steps.count for steps in own) > (recipe.most_updates or math.inf)
        ):
            raise PotluckError(
                f"this device leaves the job, since a round would pass its epsilon of {privacy.epsilon}",
                Code.BUDGET_SPENT,
            )
        if self._max_epsilon and (total := epsilon_of(_on(data, entries), USUAL_DELTA)) > self._max_epsilon:
            raise PotluckError(
                f'this device leaves the job, since a round of it would bring "{recipe.local}" to an epsilon '
                f"of {shown_epsilon(total)}, and --max-epsilon is {self._max_epsilon:g}",
                Code.OWN_BUDGET_SPENT,
            )
        return epsilon

    def _read(self) -> list[_Entry]:
        try:
            return _Book.model_validate_json(self._path.read_bytes()).entries
        except FileNotFoundError:
            return []
        except ValidationError:
            raise PotluckError(
                f"{self._path} is damaged or from a newer Potluck, so this device takes no job with noise. "
                "Restore it. Deleting it forgets what your data has spent.",
                Code.LEDGER_DAMAGED,
            ) from None


def _on(data: Marks, entries: Sequence[_Entry]) -> list[Steps]:
    """Data that was moved and then changed has no mark of its first jobs, but those in between link them."""
    while True:
        linked = [entry for entry in entries if entry.data.overlap(data)]
        if (wider := functools.reduce(operator.or_, (entry.data for entry in linked), data)) == data:
            return [steps for entry in linked for steps in entry.steps]
        data = wider


def _with(entries: Sequence[_Entry], job: str, data: Marks, price: Steps) -> list[_Entry]:
    for place, entry in enumerate(entries):
        if entry.job == job and (entry.data == data or entry.data.overlap(data)):
            grown = _Entry(job=job, data=entry.data | data, steps=merged([*entry.steps, price]))
            return [*entries[:place], grown, *entries[place + 1 :]]
    return [*entries, _Entry(job=job, data=data, steps=[price])]


def _head(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.sha256(file.read(_HEAD_BYTES)).hexdigest()[:32]
