"""A ServerApp's process in its sandbox, with its output and the files that it writes."""

import asyncio
import contextlib
import math
import os
import shutil
import threading
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

from potluck.data.archives import is_clutter, packed
from potluck.errors import Code, PotluckError
from potluck.job.flower_app import LARGEST_MESSAGE
from potluck.job.recipe import CodeRecipe
from potluck.own_code.consent import sandbox_for
from potluck.own_code.process import Machine, Process
from potluck.own_code.watchdog import limits_for
from potluck.own_code.workplace import Workplace, prepare
from protos.v1.worker_pb2 import Trust

_LOG_BYTES = 2_000_000
Call = tuple[dict[str, Any], bytes]


class ServerProcess:
    def __init__(self, recipe: CodeRecipe, trust: Trust, folder: Path, environments: Path) -> None:
        self._recipe, self._trust, self._folder, self._environments = recipe, trust, folder, environments
        self._process: Process | None = None
        self._place: Workplace | None = None
        self._given: dict[Path, int] = {}  # the app's own files, and when they were written
        self._stopped, self._writing, self.output = False, threading.Lock(), bytearray()

    async def calls(self, bundle: Path) -> AsyncIterator[Call]:
        """Starts it, and ends when it does."""
        loop, incoming = asyncio.get_running_loop(), asyncio.Queue[Call | Exception]()

        def listen() -> None:
            try:
                for call in self._run(bundle):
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

    def pack_files(self, archive: Path) -> None:
        """Those that it has made or changed in its folder. This blocks."""
        written = [path for path, at in self._files() if self._given.get(path) != at]
        with archive.open("wb") as file:
            file.writelines(packed(self._place.code if self._place else Path(), written, "files"))

    def _files(self) -> Iterator[tuple[Path, int]]:
        """No links, which could lead out of the sandbox."""
        for parent, folders, names in os.walk(self._place.code) if self._place else ():
            folders[:] = sorted(name for name in folders if not is_clutter(name))
            for path in (Path(parent, name) for name in sorted(names) if not is_clutter(name)):
                with contextlib.suppress(FileNotFoundError):
                    if path.is_file() and not path.is_symlink():
                        yield path, path.stat().st_mtime_ns

    def _run(self, bundle: Path) -> Iterator[Call]:
        recipe, sandbox = self._recipe, sandbox_for(self._recipe.code, self._trust)
        self._place = place = prepare(recipe, bundle, [], self._folder, self._environments)
        self._given = dict(self._files())
        limits = limits_for(recipe, shutil.disk_usage(place.scratch).free // 2)
        machine = Machine(
            sandbox, None, os.cpu_count() or 1, 0, limits._replace(seconds=math.inf, may_idle=True)
        )
        process = Process(
            recipe, place, machine, 0, self._log, lambda: self._stopped, "potluck.flower.server"
        )
        self._process = process
        with process.talking():
            process.channel.send("app", recipe=recipe.dump())
            while not self._stopped:
                yield process.receive(LARGEST_MESSAGE)
            raise EOFError

    def _log(self, chunk: bytes) -> None:
        self.output += chunk
        del self.output[:-_LOG_BYTES]
