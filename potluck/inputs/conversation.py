"""Conversations as tokens, with a mark on those that the assistant wrote."""

from __future__ import annotations

import json
from typing import Any, Dict, Iterator, List, Literal, Sequence, Union

import numpy as np

from potluck.data.dataset import Dataset
from potluck.data.names import name_key
from potluck.data.options import Options
from potluck.data.source import Part, Source
from potluck.data.survey import Survey
from potluck.data.surveying import require_labels
from potluck.errors import Code, PotluckError
from potluck.hub import whole_cause
from potluck.inputs.base import Queries, RawForm, Reading, rows_source, wrong_kind
from potluck.inputs.targets import Targets
from potluck.inputs.text import Tokens, clean, padded

Messages = List[Dict[str, Any]]
Turn = Union[str, Messages]
_WHOLE = ("messages", "conversations", "conversation")
_PAIRS = (("prompt", "completion"), ("prompt", "response"), ("question", "answer"))
_ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant"}
_FORM = 'Give a list such as [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}].'


def conversation_columns(names: Sequence[str]) -> list[str] | None:
    """The one that holds whole conversations, or those of the prompt and its completion."""
    by_key = {name_key(name): name for name in names}
    groups = [*((key,) for key in _WHOLE), *_PAIRS]
    return next(([by_key[key] for key in group] for group in groups if set(group) <= by_key.keys()), None)


def require_use(source: Source, found: Survey) -> None:
    """With no job to say what it is for, data needs labels, unless it is text or conversations."""
    names = [column.name for column in found.columns]
    prose = names and all(c.kind in ("text", "messages") or name_key(c.name) == "text" for c in found.columns)
    if not (prose or conversation_columns(names)):
        require_labels(source, found, Options())


class ConversationInputs(Tokens):
    """As in TRL, messages go through the model's chat template, and a prompt that is plain text does not."""

    kind: Literal["conversation"] = "conversation"
    templated: bool

    @property
    def raw_forms(self) -> tuple[RawForm, ...]:
        return ("text", "messages")

    def describe(self) -> str:
        return f"the conversations in {', '.join(self.columns)}, of which the assistant's part is learnt"

    def example(self, samples: int, targets: Targets) -> Dataset:
        return Dataset(
            padded([[1, 2, 3]], self.length), padded([[0, 1, 1]], self.length).clip(0).astype(np.uint8)
        )

    def samples(self, source: Source, reading: Reading) -> Iterator[Dataset]:
        tokenizer = self.load(reading)
        for part in source.parts():
            sequences, marks = [], []
            for where, turns in self._records(source, part, whole=True):
                tokens, learnt = _marked(tokenizer, turns, where)
                source.cut += len(tokens) > self.length
                if any(learnt[1 : self.length]):
                    sequences.append(tokens[: self.length])
                    marks.append(learnt[: self.length])
                else:
                    source.skipped.add(
                        where, f"it has no word of the assistant's in its first {self.length} tokens"
                    )
            yield Dataset(padded(sequences, self.length), padded(marks, self.length).clip(0).astype(np.uint8))

    def queries(self, source: Source, reading: Reading) -> Iterator[Queries]:
        tokenizer = self.load(reading)
        for part in source.parts():
            for where, (prompt, *_) in self._records(source, part, whole=False):
                if isinstance(prompt, str):
                    prompt = [{"role": "user", "content": prompt}]
                while prompt[1:] and prompt[-1]["role"] == "assistant":  # a sample may come with its answer
                    prompt = prompt[:-1]
                text = str(prompt[-1]["content"])
                tokens = (
                    _templated(tokenizer, prompt, where, True)
                    if self.templated
                    else tokenizer(text)["input_ids"]
                )
                yield Queries(np.array([tokens], np.int32), [text])

    def source_of(self, samples: Sequence[Any]) -> Source:
        if all(isinstance(sample, dict) and "role" in sample for sample in samples):
            samples = [samples]  # one conversation
        return rows_source([s if isinstance(s, dict) else {"prompt": s} for s in samples])

    def _records(self, source: Source, part: Part, whole: bool) -> Iterator[tuple[str, list[Turn]]]:
        if source.kind == "text" and not whole:
            for line in filter(None, part.x):
                yield line, [clean(line)]
            return
        if source.kind != "table":
            raise wrong_kind(source, "conversations")
        rows = part.x
        names = (
            self.columns
            if all(map(rows.table.has, self.columns))
            else conversation_columns(rows.table.header)
        )
        if names is None and not whole:
            names = [name for name in (self.columns[0], "prompt") if rows.table.has(name)][:1]
        if not names:
            raise PotluckError(
                "it has neither `messages`, nor `prompt` and `completion`.", Code.MISSING_COLUMN, 0
            )
        for row, cells in enumerate(zip(*map(rows.texts, names))):
            turns = [_turn(cell, rows.where(row)) for cell in cells]
            if whole and len(turns) == 1 and isinstance(turns[0], str):
                raise PotluckError(f"{rows.where(row)} has no list of messages. {_FORM}", Code.BAD_CELL)
            yield rows.where(row), turns


def _turn(cell: str, where: str) -> Turn:
    try:
        found = json.loads(cell) if cell.lstrip().startswith("[") else None
    except ValueError:
        found = None
    if not (isinstance(found, list) and found and all(isinstance(message, dict) for message in found)):
        return clean(cell)
    messages = []
    for fields in (
        {name_key(key): value for key, value in one.items() if value is not None} for one in found
    ):
        role, content = fields.pop("from", fields.get("role")), fields.pop("value", fields.get("content", ""))
        if isinstance(content, list) and all(
            isinstance(p, dict) and isinstance(p.get("text"), str) for p in content
        ):
            content = "".join(piece["text"] for piece in content)
        if not (isinstance(role, str) and isinstance(content, str) and (content or len(fields) > 1)):
            raise PotluckError(f"{where} has a message with no role, or no text. {_FORM}", Code.BAD_CELL)
        role = _ROLES.get(name_key(role), name_key(role))
        if role not in ("system", "user", "assistant", "tool", "developer"):
            raise PotluckError(
                f"{where} has a role that is not system, user, assistant or tool.", Code.BAD_CELL
            )
        messages.append({**fields, "role": role, "content": clean(content)})
    return messages


def _templated(tokenizer: Any, messages: Messages, where: str, asking: bool) -> list[int]:
    if not tokenizer.chat_template:
        raise PotluckError(
            "the model has no chat template. Name its instruct version, or give `prompt` and `completion` "
            "as text."
        )
    try:
        text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=asking)
    except Exception as error:  # a template may raise anything
        raise PotluckError(
            f"{where} does not suit the model's chat template: {whole_cause(error)}.", Code.BAD_CELL
        ) from None
    return list(tokenizer(text, add_special_tokens=False)["input_ids"])


def _marked(tokenizer: Any, turns: list[Turn], where: str) -> tuple[list[int], list[int]]:
    """The tokens, and a 1 for each that is learnt."""
    if all(isinstance(turn, str) for turn in turns):
        prompt, completion = map(str, turns)
        end = "" if completion.endswith(tokenizer.eos_token or "") else tokenizer.eos_token
        tokens, start = tokenizer(prompt + completion + end)["input_ids"], len(tokenizer(prompt)["input_ids"])
        return tokens, [int(place >= start and bool(completion)) for place in range(len(tokens))]
    sides = [
        [{"role": role, "content": t}] if isinstance(t, str) else t
        for role, t in zip(("user", "assistant"), turns)
    ]
    messages, first = [message for side in sides for message in side], len(sides[0]) if sides[1:] else 1
    tokens = _templated(tokenizer, messages, where, False)
    learnt = np.zeros(len(tokens), int)
    for place in (place for place in range(first, len(messages)) if messages[place]["role"] == "assistant"):
        before = _templated(tokenizer, messages[:place], where, True)
        through = _templated(tokenizer, messages[: place + 1], where, False)
        if through != tokens[: len(through)]:
            raise PotluckError(
                f"the model's chat template rewrites earlier turns, so in {where} the assistant's tokens "
                "cannot be "
                "told apart. Give each answer as its own `prompt` and `completion`."
            )
        learnt[len(before) : len(through)] = 1
    return tokens, learnt.tolist()
