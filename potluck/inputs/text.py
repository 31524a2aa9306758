"""Texts as tokens: one sample each, or packed into sequences for a language model."""

from __future__ import annotations

import itertools
import unicodedata
from typing import Any, Iterator, List, Literal, Sequence

import numpy as np
from numpy.typing import NDArray

from potluck.data.dataset import Dataset
from potluck.data.source import Part, Source
from potluck.errors import Code, PotluckError
from potluck.hub import Repository, load_tokenizer
from potluck.inputs.base import Inputs, Queries, RawForm, Reading, rows_source, wrong_kind
from potluck.inputs.targets import Targets

PADDING = -1
SECOND = 1 << 24  # added to the tokens of the second text of a pair
_AT_ONCE = 256


def clean(text: str) -> str:
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode()).replace("\u00a0", " ")


def padded(sequences: Sequence[Sequence[int]], length: int) -> NDArray[np.int32]:
    x = np.full((len(sequences), length), PADDING, np.int32)
    for row, tokens in zip(x, sequences):
        row[: len(tokens)] = tokens
    return x


class Tokens(Inputs):
    tokenizer: str  # a repository, at a commit
    length: int
    columns: List[str]

    @property
    def model_shape(self) -> tuple[int, ...]:
        return (self.length,)

    @property
    def tensor_shape(self) -> tuple[int, ...]:
        return (-1,)

    @property
    def raw_forms(self) -> tuple[RawForm, ...]:
        return ("row",) if len(self.columns) > 1 else ("text",)

    @property
    def column_names(self) -> list[str]:
        return self.columns

    def lengths(self, data: Dataset) -> NDArray[Any] | None:
        return np.asarray((data.x != PADDING).sum(axis=1))

    def load(self, reading: Reading) -> Any:
        if reading.tokenizer is not None:
            return reading.tokenizer
        return load_tokenizer(Repository.of(self.tokenizer).folder())

    def of_tensor(self, x: NDArray[Any], reading: Reading) -> list[NDArray[Any]]:
        if x.ndim != 2 or x.dtype.kind not in "iu":
            raise PotluckError("give whole numbers of shape [samples, tokens], from the model's tokeniser.")
        known, rows = len(self.load(reading)), []
        for row in x:
            tokens = row[: np.count_nonzero(row != PADDING)]
            if not len(tokens) or tokens.min() < 0 or tokens.max() >= known:
                raise PotluckError(
                    f"each sample needs tokens from 0 to {known - 1}. {PADDING} may fill up its end."
                )
            rows.append(tokens[None].astype(np.int32))
        return rows

    def source_of(self, samples: Sequence[Any]) -> Source:
        if all(isinstance(sample, str) for sample in samples):
            return Source("text", lambda: iter([Part(list(samples))]))
        if not all(isinstance(sample, (dict, list, tuple)) for sample in samples):
            raise PotluckError("this model takes texts, or rows as dictionaries. Give samples of one kind.")
        return rows_source([s if isinstance(s, dict) else dict(zip(self.columns, s)) for s in samples])

    def _texts(self, source: Source, part: Part) -> list[list[str]]:
        """For each column, or for the lines of a file."""
        if isinstance(part.x, list) and source.kind != "images":
            return [[clean(line) for line in part.x if line is not None]]
        if source.kind != "table":
            raise wrong_kind(source, "text")
        for number, name in enumerate(self.columns):
            part.x.table.place(name, Code.MISSING_COLUMN, number)
        return [[*map(clean, part.x.texts(name))] for name in self.columns]


class TextInputs(Tokens):
    """Two columns are a pair, as the model knows pairs. More are joined."""

    kind: Literal["text"] = "text"

    def describe(self) -> str:
        return f"the text in {', '.join(self.columns)}"

    def example(self, samples: int, targets: Targets) -> Dataset:
        return Dataset(padded([[1, 2]] * samples, self.length), targets.example(samples))

    def samples(self, source: Source, reading: Reading) -> Iterator[Dataset]:
        for part in source.parts():
            x = self._encode(self._texts(source, part), source, reading)
            yield Dataset(x, reading.targets.encode(part.y, len(x)))

    def queries(self, source: Source, reading: Reading) -> Iterator[Queries]:
        for part in source.parts():
            if (texts := self._texts(source, part))[0]:
                yield Queries(self._encode(texts, source, reading), texts[0])

    def of_tensor(self, x: NDArray[Any], reading: Reading) -> list[NDArray[Any]]:
        rows = [row[0].tolist() for row in super().of_tensor(x, reading)]
        if max(map(len, rows)) > self.length:
            raise PotluckError(f"the model reads up to {self.length} tokens. Cut the samples to that.")
        return [padded(rows, self.length)]

    def _encode(self, columns: list[list[str]], source: Source, reading: Reading) -> NDArray[np.int32]:
        tokenizer, pieces = self.load(reading), []
        columns = columns if len(columns) <= 2 else [["\n".join(cells) for cells in zip(*columns)]]
        for start in range(0, len(columns[0]), _AT_ONCE):
            texts = ([text.strip() for text in column[start : start + _AT_ONCE]] for column in columns)
            encoded = tokenizer(*texts, truncation=True, max_length=self.length)
            kinds = encoded.get("token_type_ids") or ([0] * len(ids) for ids in encoded["input_ids"])
            empty = [tokenizer.eos_token_id or 0]  # a model needs something to look at
            tokens = [
                [t + SECOND * (k == 1) for t, k in zip(*one)] or empty
                for one in zip(encoded["input_ids"], kinds)
            ]
            source.cut += sum(len(one) == self.length for one in tokens)
            pieces.append(padded(tokens, self.length))
        return np.concatenate(pieces)


class DocumentInputs(Tokens):
    """A model predicts each token from those before it, so a sequence has one more than it takes in."""

    kind: Literal["documents"] = "documents"

    def describe(self) -> str:
        return f"text in sequences of {self.length} tokens"

    def lengths(self, data: Dataset) -> None:
        return None

    def example(self, samples: int, targets: Targets) -> Dataset:
        return Dataset(np.ones((1, self.length + 1), np.int32), np.zeros(1, np.int64))

    def samples(self, source: Source, reading: Reading) -> Iterator[Dataset]:
        tokenizer, width = self.load(reading), self.length + 1
        end = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
        pieces = (piece for part in source.parts() for piece in self._pieces(source, part))
        tokens: list[int] = []
        while group := list(itertools.islice(pieces, _AT_ONCE)):
            encoded = tokenizer([text or "" for text in group], add_special_tokens=False)["input_ids"]
            tokens += [token for text, ids in zip(group, encoded) for token in (end if text is None else ids)]
            whole = len(tokens) // width
            yield Dataset(
                np.array(tokens[: whole * width], np.int32).reshape(whole, width), np.zeros(whole, np.int64)
            )
            del tokens[: whole * width]
        if len(tokens) > 1:
            yield Dataset(padded([tokens], width), np.zeros(1, np.int64))

    def queries(self, source: Source, reading: Reading) -> Iterator[Queries]:
        tokenizer = self.load(reading)
        for part in source.parts():
            for text in map("\n".join, zip(*self._texts(source, part))):
                tokens = tokenizer(text, add_special_tokens=False)["input_ids"] or [
                    tokenizer.eos_token_id or 0
                ]
                yield Queries(np.array([tokens], np.int32), [text])

    def _pieces(self, source: Source, part: Part) -> Iterator[str | None]:
        """None ends a document."""
        if isinstance(part.x, list) and source.kind != "images":
            return (line and clean(f"{line}\n") for line in part.x)
        documents = filter(str.strip, map("\n".join, zip(*self._texts(source, part))))
        return (piece for document in documents for piece in (document, None))
