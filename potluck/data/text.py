"""Text for language models, packed into sequences of one length."""

from __future__ import annotations

import itertools
import json
import unicodedata
import zlib
from pathlib import Path
from typing import Iterable, Iterator

import numpy as np

from potluck.data.decoding import open_text
from potluck.data.labels import listed
from potluck.data.reading import Part, Reading, name_key
from potluck.errors import PotluckError

PADDING = -1
_TEXTS_AT_ONCE = 256
_LONGEST_LINE = 100_000


def read_plain_text(path: Path, reading: Reading) -> Iterator[Part]:
    with open_text(path) as file:
        lines = (line.rstrip() for line in iter(lambda: file.readline(_LONGEST_LINE), ""))
        yield from read_texts(itertools.chain((f"{line}\n" for line in lines if line), [None]), reading)


def read_json_lines(path: Path, reading: Reading) -> Iterator[Part]:
    with open_text(path) as file:
        texts = (_text(line, number, reading) for number, line in enumerate(file, start=1) if line.strip())
        yield from read_texts((piece for text in texts if text.strip() for piece in (text, None)), reading)


def _text(line: str, number: int, reading: Reading) -> str:
    try:
        record = json.loads(line.strip().lstrip("\ufeff"))
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise PotluckError(f'line {number} is not one whole JSON object, such as {{"text": "..."}}. Mend it.')
    if reading.survey:
        return line
    fields = {name_key(key): value for key, value in record.items()}
    for name in reading.columns or ["text"]:
        if not isinstance(fields.get(name_key(name)), str):
            raise PotluckError(
                f'line {number} has no text under "{name}". Its keys are {listed(list(record))}: '
                "list those to use in [data] columns."
            )
    return "\n".join(fields[name_key(name)] for name in reading.columns or ["text"])


def read_texts(texts: Iterable[str | None], reading: Reading) -> Iterator[Part]:
    """None ends a document. With no tokeniser, each text is a sample, and its checksum stands for it."""
    reading.found("text")
    # A model predicts each token from those before it, so a sequence has one more than it takes in.
    width = reading.sequence_length + 1
    tokens: list[int] = []
    cleaned = (
        text and unicodedata.normalize("NFC", text.encode(errors="replace").decode()) for text in texts
    )
    while group := list(itertools.islice(cleaned, _TEXTS_AT_ONCE)):
        if reading.tokenize is None:
            yield _part([zlib.crc32(text.encode()) >> 1 for text in group if text], 1)
            continue
        tokens.extend(itertools.chain.from_iterable(reading.tokenize(group)))
        whole = len(tokens) - len(tokens) % width
        yield _part(tokens[:whole], width)
        del tokens[:whole]
    if len(tokens) > 1:
        yield _part(tokens + [PADDING] * (width - len(tokens)), width)


def _part(values: list[int], width: int) -> Part:
    return Part(np.array(values, np.int32).reshape(-1, width), np.zeros(len(values) // width, np.int64))
