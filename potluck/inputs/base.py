"""What every kind of inputs does."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterator, Literal, NamedTuple, Sequence

import numpy as np
from numpy.typing import NDArray

from potluck.data.dataset import Dataset
from potluck.data.opening import table_source
from potluck.data.options import Options
from potluck.data.source import Source, in_words
from potluck.data.spool import Spool, hold_out
from potluck.errors import Code, PotluckError
from potluck.frozen import Frozen
from potluck.inputs.targets import Targets

# What a raw sample can be: an image file, a text, a row, the rows of a log, or a conversation.
RawForm = Literal["image", "text", "row", "rows", "messages"]


class Reading(NamedTuple):
    """What reading needs beside the inputs themselves."""

    targets: Targets
    scratch: Path | None = None
    holdout: float | None = None
    seed: int = 0
    tokenizer: Any = None  # if it is not to come from the Hub


class Queries(NamedTuple):
    """Samples to predict on, as they are stored, and what to call each."""

    x: NDArray[Any]
    names: Sequence[str]


class Inputs(Frozen):
    @property
    def model_shape(self) -> tuple[int, ...]:
        """Of one sample, as the model takes it."""
        raise NotImplementedError

    @property
    def tensor_shape(self) -> tuple[int, ...]:
        """Of one sample that is given as numbers, before it is scaled. -1 is any length."""
        raise NotImplementedError

    @property
    def raw_forms(self) -> tuple[RawForm, ...]:
        raise NotImplementedError

    @property
    def column_names(self) -> list[str] | None:
        return None

    @property
    def categories(self) -> dict[str, list[str]]:
        """By column. In a tensor, a category is its place here, and any other is the place after them."""
        return {}

    def describe(self) -> str:
        raise NotImplementedError

    def example(self, samples: int, targets: Targets) -> Dataset:
        """Made up, for a trial step."""
        raise NotImplementedError

    def samples(self, source: Source, reading: Reading) -> Iterator[Dataset]:
        raise NotImplementedError

    def queries(self, source: Source, reading: Reading) -> Iterator[Queries]:
        """No sample is left out."""
        raise NotImplementedError

    def source_of(self, samples: Sequence[Any]) -> Source:
        """From Python values."""
        raise NotImplementedError

    def of_tensor(self, x: NDArray[Any], reading: Reading) -> list[NDArray[Any]]:
        """A batch of numbers from elsewhere, checked, as batches that the model can be given."""
        raise NotImplementedError

    def lengths(self, data: Dataset) -> NDArray[Any] | None:
        """If samples differ in how much of them is padding."""
        return None

    def read(self, source: Source, reading: Reading) -> tuple[Dataset, Dataset | None]:
        """What to train on, and what is held out."""
        with Spool(reading.scratch) as spool:
            for some in self.samples(source, reading):
                spool.add(some)
            data = spool.data()
        return (
            hold_out(data, reading.holdout, reading.seed, reading.scratch)
            if reading.holdout
            else (data, None)
        )


def wrong_kind(source: Source, wanted: str) -> PotluckError:
    return PotluckError(f"it holds {in_words(source.kind)}, and the model takes {wanted}.", Code.WRONG_KIND)


def rows_source(records: Sequence[Any]) -> Source:
    from potluck.data.records import table_of  # loads Arrow

    return table_source(
        table_of("the input", lambda: enumerate(records, start=1), "sample"), Options(form="none")
    )


def numbered(start: int, samples: int) -> list[str]:
    return [str(number) for number in np.arange(samples) + start + 1]
