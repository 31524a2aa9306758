"""A ServerApp's process in its sandbox."""

import asyncio
import contextlib
import math
import os
import shutil
import threading
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

from coordinator.apps.folder import Folder
from coordinator.jobs.run import Run
from potluck.errors import Code, PotluckError
from potluck.job.flower_app import LARGEST_MESSAGE
from potluck.own_code.consent import sandbox_for
from potluck.own_code.process import Machine, Process
from potluck.own_code.watchdog import limits_for
from potluck.own_code.workplace import prepare
from protos.v1.worker_pb2 import Trust

Call = tuple[dict[str, Any], bytes]


class ServerProcess:
    def __init__(self, run: Run, trust: Trust, folder: Folder, environments: Path) -> None:
        assert run.code
        self._recipe, self._seed, self._trust = run.code, run.spec.seed, trust
        self._folder, self._environments = folder, environments
        self._process: Process | None = None
        self._stopped, self._writing = False, threading.Lock()

    async def calls(self, shipped: list[Path]) -> AsyncIterator[Call]:
        """Starts it from the blobs of its code and its served data, and ends when it does."""
        loop, incoming = asyncio.get_running_loop(), asyncio.Queue[Call | Exception]()

        def listen() -> None:
            try:
                for call in self._run(shipped):
                    loop.call_soon_threadsafe(incoming.put_nowait, call)
            except Exception as error:
                with contextlib.suppress(RuntimeError):  # the coordinator has stopped
                    loop.call_soon_threadsafe(incoming.put_nowait, error)

        # Not one of a pool: bubblewrap ends with the thread that has started it.
        threading.Thread(target=listen, daemon=True).start()
        while not isinstance(item := await incoming.get(), Exception):
            yield item
        if not (isinstance(item, PotluckError) and item.code == Code.SCRIPT_EXITED and not item.numbers[0]):
            raise item

    def answer(self, content: bytes, **fields: Any) -> None:
        """This blocks."""
        assert self._process
        with self._writing, contextlib.suppress(OSError, ValueError):  # `calls` will say why it has ended
            self._process.channel.send("answer", content, **fields)

    def stop(self) -> None:
        self._stopped = True
        if self._process:
            self._process.stop()

    def _run(self, shipped: list[Path]) -> Iterator[Call]:
        recipe, sandbox = self._recipe, sandbox_for(self._recipe.code, self._trust)
        place = prepare(recipe, shipped[0], shipped[1:], self._folder.workplace, self._environments)
        self._folder.mark_given()
        limits = limits_for(recipe, shutil.disk_usage(place.scratch).free // 2)
        machine = Machine(
            sandbox, None, os.cpu_count() or 1, 0, limits._replace(seconds=math.inf, may_idle=True)
        )
        process = Process(
            recipe, place, machine, 0, self._folder.log.write, lambda: self._stopped, "potluck.flower.server"
        )
        self._process = process
        with process.talking():
            process.channel.send("app", recipe=recipe.dump(), seed=self._seed)
            while not self._stopped:
                yield process.receive(LARGEST_MESSAGE)
            raise EOFError
