"""What both protocols share: the newest model, the threads that work for it, and the room to wait in."""

from __future__ import annotations

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, TypeVar

from numpy.typing import NDArray

from edge_agent.machine.hardware import usable_cores
from edge_agent.serving.batching import Batcher
from edge_agent.serving.bodies import Bodies
from edge_agent.serving.limits import WAITING_PROMPTS, WAITING_SAMPLES, Capacity
from edge_agent.serving.metrics import Metrics
from edge_agent.serving.model import ServedModel
from edge_agent.serving.swapping import NewestModel
from potluck.models.writing import Writing
from potluck.prediction import Written

Result = TypeVar("Result")
_LOOKING_SECONDS = 0.25


class Service:
    def __init__(self, newest: NewestModel, largest_batch: int, largest_request: int) -> None:
        self.newest, self.metrics, self.bodies = newest, Metrics(), Bodies(largest_request)
        self.room = Capacity(WAITING_PROMPTS if newest.model.generates else WAITING_SAMPLES)
        # One pass at a time, since each has all the cores or the GPU. Few prepare, as an image may be huge.
        self._running = ThreadPoolExecutor(1, "model")
        self._preparing = ThreadPoolExecutor(max(2, min(4, usable_cores())), "prepare")
        self.batcher = Batcher(largest_batch, self._running, self.metrics.batches.observe)
        self.metrics.waiting.set_function(lambda: self.room.used)
        self.metrics.round.set_function(lambda: newest.model.round)

    async def run(self) -> None:
        await asyncio.gather(self.batcher.run(), self._swap())

    async def prepare(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._preparing, work, *arguments)

    async def write(
        self,
        model: ServedModel,
        prompt: NDArray[Any],
        writing: Writing,
        on_text: Callable[[str], object] | None = None,
    ) -> Written:
        """Cancelling this ends the writing at the next token."""
        loop, left = asyncio.get_running_loop(), threading.Event()

        def go_on(text: str) -> bool:
            if on_text and text and not left.is_set():
                loop.call_soon_threadsafe(on_text, text)
            return not left.is_set()

        def work() -> Written:
            written = model.predictor.write(prompt, writing, go_on)
            self.metrics.tokens.inc(written.tokens)
            return written

        try:
            return await loop.run_in_executor(self._running, work)
        finally:
            left.set()

    async def _swap(self) -> None:
        with ThreadPoolExecutor(1, "swap") as thread:
            while True:
                await asyncio.sleep(_LOOKING_SECONDS)
                if outcome := await asyncio.get_running_loop().run_in_executor(thread, self.newest.refresh):
                    self.metrics.swaps.labels(outcome).inc()
