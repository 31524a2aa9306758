"""Joins the samples of requests that wait together into one pass of the model."""

from __future__ import annotations

import asyncio
import contextlib
import time
from concurrent.futures import Executor
from typing import Any, Callable, Dict, List, NamedTuple, Sequence

import numpy as np
from numpy.typing import NDArray

from edge_agent.serving.model import ServedModel
from potluck.errors import PotluckError
from potluck.models.torchscript import cause_of

Answers = List[Dict[str, Any]]
# How long the next batch waits for the last one's clients: a share of the time that it took, and at most.
_WAITING_SHARE, _WAITING_SECONDS = 0.5, 0.1


class _Piece(NamedTuple):
    model: ServedModel
    x: NDArray[Any]
    answers: asyncio.Future[Answers]

    def goes_with(self, other: _Piece) -> bool:
        return self.model is other.model and (self.x.shape[1:], self.x.dtype) == (
            other.x.shape[1:],
            other.x.dtype,
        )


class Batcher:
    """An idle server waits for nobody, and neither does one with a single client.

    Clients that were just answered tend to ask again at once. Starting without them would split them into
    small batches for good, so a batch waits briefly until as many wait as there were a moment ago.
    """

    def __init__(self, largest: int, thread: Executor, on_batch: Callable[[int], object]) -> None:
        self._largest, self._thread, self._on_batch = largest, thread, on_batch
        self._waiting: list[_Piece] = []
        self._expected, self._enough = 1, asyncio.Event()

    async def answer(self, model: ServedModel, batches: Sequence[NDArray[Any]]) -> Answers:
        loop = asyncio.get_running_loop()
        pieces = [
            _Piece(model, x[start : start + self._largest], loop.create_future())
            for x in batches
            for start in range(0, len(x), self._largest)
        ]
        self._waiting += pieces
        if self._has_enough():
            self._enough.set()
        try:
            return [one for some in await asyncio.gather(*(p.answers for p in pieces)) for one in some]
        finally:
            for piece in pieces:
                piece.answers.cancel()

    async def run(self) -> None:
        patience = 0.0
        while True:
            with contextlib.suppress(asyncio.TimeoutError):
                await self._gather(patience)
            self._expected = 1
            await self._gather(None)
            started = time.monotonic()
            self._expected = await self._pass(self._next_batch()) + len(self._waiting)
            patience = min(_WAITING_SECONDS, _WAITING_SHARE * (time.monotonic() - started))

    def _has_enough(self) -> bool:
        return len(self._waiting) >= self._expected or sum(len(p.x) for p in self._waiting) >= self._largest

    async def _gather(self, patience: float | None) -> None:
        if not self._has_enough():
            self._enough.clear()
            await asyncio.wait_for(self._enough.wait(), patience)

    def _next_batch(self) -> list[_Piece]:
        """The oldest, and all that fit beside it."""
        batch: list[_Piece] = []
        others, room = [], self._largest
        for piece in (piece for piece in self._waiting if not piece.answers.done()):
            if len(piece.x) <= room and (not batch or piece.goes_with(batch[0])):
                batch.append(piece)
                room -= len(piece.x)
            else:
                others.append(piece)
        self._waiting = others
        return batch

    async def _pass(self, batch: list[_Piece]) -> int:
        if batch:
            self._on_batch(sum(len(piece.x) for piece in batch))
            outcomes = await asyncio.get_running_loop().run_in_executor(self._thread, _outcomes, batch)
            for (_, _, answers), outcome in zip(batch, outcomes):
                if answers.done():  # its client has left
                    continue
                answers.set_exception(outcome) if isinstance(outcome, Exception) else answers.set_result(
                    outcome
                )
        return len(batch)


def _outcomes(batch: Sequence[_Piece]) -> list[Answers | Exception]:
    """A batch that fails is halved until the request at fault is alone. That also helps if memory ran out."""
    try:
        answers = batch[0].model.predictor.answer(np.concatenate([piece.x for piece in batch]))
        ends = np.cumsum([len(piece.x) for piece in batch])
        if len(answers) != ends[-1]:
            raise ValueError(f"it gives {len(answers)} answers for {ends[-1]} samples")
        return [answers[end - len(piece.x) : end] for piece, end in zip(batch, ends)]
    except Exception as error:  # an owner's model may raise anything
        if len(batch) == 1:
            return [PotluckError(f"the model fails on this input: {cause_of(error).rstrip('.')[:300]}.")]
    return _outcomes(batch[: len(batch) // 2]) + _outcomes(batch[len(batch) // 2 :])
