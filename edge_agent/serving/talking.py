"""`edge-agent chat`."""

from __future__ import annotations

import contextlib
import re
import sys
from typing import Any, Iterator

from numpy.typing import NDArray

from edge_agent.serving.model import ServedModel
from edge_agent.serving.swapping import NewestModel
from potluck.errors import PotluckError
from potluck.models.writing import Writing
from potluck.terminal import err, warn
from potluck.text import printable

_AFRESH = "/new"


def talk(newest: NewestModel, system: str | None, most_tokens: int, temperature: float) -> None:
    """Answers go to standard output, and all else to standard error."""
    recipe, writing = newest.model.recipe, Writing(most_tokens, temperature)
    if not newest.model.generates:
        raise PotluckError(
            f"this model's task is {recipe.task_name}, and it writes no text. Use `edge-agent predict`."
        )
    remembers = getattr(recipe.inputs, "templated", False)
    if system and not remembers:
        raise PotluckError("this model was trained on plain text, not on messages. Remove --system.")
    if sys.stdin.isatty():
        start = f"{_AFRESH} starts afresh" if remembers else "It sees one line at a time"
        err.print(f"The model of round {newest.model.round}. {start}, and Ctrl-D ends.")
    opening = [{"role": "system", "content": system}] if system else []
    turns: list[dict[str, str]] = []
    for line in _lines():
        if line == _AFRESH:
            turns = []
            continue
        newest.refresh()
        model, asked = newest.model, [*turns, {"role": "user", "content": line}]
        try:
            prompt, kept = _fitting(model, opening, asked, writing)
            written = model.predictor.write(prompt, writing, _show)
        except PotluckError as error:
            warn(str(error))
            continue
        except KeyboardInterrupt:  # ends this answer, which is then forgotten
            print(flush=True)
            continue
        print(flush=True)
        if len(kept) < len(asked):
            warn("the conversation is longer than the model reads, so it has forgotten the start")
        if not written.ended:
            warn(f"the answer was cut off after {written.tokens} tokens")
        turns = [*kept, {"role": "assistant", "content": written.text}] if remembers else []


def _lines() -> Iterator[str]:
    if typed := sys.stdin.isatty() and sys.stdout.isatty():
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401  (gives `input` its history and editing)
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            if line := input("> " if typed else "").strip():
                yield line


def _fitting(
    model: ServedModel, opening: list[dict[str, str]], turns: list[dict[str, str]], writing: Writing
) -> tuple[NDArray[Any], list[dict[str, str]]]:
    """The prompt, from as many of the last turns as there is room for."""
    room, chats = model.predictor.prompt_room(writing), "messages" in model.recipe.inputs.raw_forms
    for first in range(0, len(turns), 2):
        (prompt,) = model.predictor.prepare([opening + turns[first:] if chats else turns[-1]["content"]], [])
        if prompt.shape[1] <= room:
            return prompt, turns[first:]
    raise PotluckError(f"that is more than the {room} tokens that the model reads. Say it in fewer words.")


def _show(text: str) -> bool:
    """A model can write what would drive the terminal."""
    print(re.sub(r"[^\n\t ]+", lambda word: printable(word[0], len(text)), text), end="", flush=True)
    return True
