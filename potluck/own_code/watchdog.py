"""Holds a running script to its time, its memory and its scratch folder."""

from __future__ import annotations

import contextlib
import os
import shutil
import threading
import time
from pathlib import Path
from typing import Callable, NamedTuple

import psutil

from potluck.errors import Code, PassingError, PotluckError
from potluck.job.recipe import CodeRecipe
from potluck.memory import spare_memory
from potluck.units import format_duration, format_size

_LOOK_SECONDS, _IDLE_SECONDS, _GRACE_SECONDS = 0.5, 120.0, 3.0
_MEMORY_SHARE = 0.9  # of what is free as the script starts
_BUSY_SHARE = 0.005  # of a core
_SPARE_DISK = _SPARE_MEMORY = 200_000_000


class Limits(NamedTuple):
    seconds: float  # with no sign of progress
    memory: int
    scratch: int
    may_idle: bool = False


def limits_for(recipe: CodeRecipe, scratch: int) -> Limits:
    return Limits(
        recipe.code.timeout + (recipe.local_seconds or 0), int(_MEMORY_SHARE * spare_memory()), scratch
    )


class Watchdog:
    """It looks only while the script is meant to run. Between rounds the script is suspended."""

    def __init__(
        self,
        process: int,
        scratch: Path,
        limits: Limits,
        abandoned: Callable[[], bool],
        stop: Callable[[], None],
    ) -> None:
        self._process, self._scratch, self._limits = psutil.Process(process), scratch, limits
        self._abandoned, self._stop = abandoned, stop
        self._free_memory = psutil.virtual_memory().available
        self._awake, self._ended, self._looking = True, threading.Event(), threading.Lock()
        self._used = 0.0
        self._progress_at = self._busy_at = self._wanted_at = time.monotonic()
        self.verdict: PotluckError | None = None
        threading.Thread(target=self._watch, daemon=True).start()

    def family(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            # Except on Windows, the first process only supervises.
            return [*self._process.children(recursive=True), *[self._process] * (os.name != "posix")]
        return []

    def note_progress(self) -> None:
        self._progress_at = self._busy_at = time.monotonic()

    def suspend(self) -> None:
        with self._looking:
            self._awake = False
            if os.name == "posix":  # on Windows it must stay awake, to see its worker end
                self._each(psutil.Process.suspend)

    def resume(self) -> None:
        with self._looking:
            self.note_progress()
            self._awake, self._wanted_at = True, time.monotonic()
            self._each(psutil.Process.resume)

    def end(self) -> None:
        self._ended.set()
        self._each(psutil.Process.kill)

    def overfull(self) -> PotluckError | None:
        size = _size_of(self._scratch)
        full = shutil.disk_usage(self._scratch).free < _SPARE_DISK < size
        if size < self._limits.scratch and not full:
            return None
        limit = min(size, self._limits.scratch)
        return PotluckError(
            f"the script filled its scratch folder, of {format_size(limit)}", Code.SCRIPT_SCRATCH, limit
        )

    def _each(self, act: Callable[[psutil.Process], None]) -> None:
        for member in self.family():
            with contextlib.suppress(psutil.Error):
                act(member)

    def _watch(self) -> None:
        pause = _LOOK_SECONDS
        while not self._ended.wait(pause):
            started = time.thread_time()
            with self._looking, contextlib.suppress(OSError):
                if self._awake and (verdict := self._judge()):
                    self.verdict = verdict
                    self._stop()
            pause = max(_LOOK_SECONDS, 100 * (time.thread_time() - started))

    def _judge(self) -> PotluckError | None:
        now, family, limits = time.monotonic(), self.family(), self._limits
        used = _total(family, lambda member: sum(member.cpu_times()[:4]))
        if abs(used - self._used) > _BUSY_SHARE * (now - self._busy_at) + 0.02:
            self._used, self._busy_at = used, now
        self._wanted_at = self._wanted_at if self._abandoned() else now
        if now - self._wanted_at > _GRACE_SECONDS:
            return PassingError("the script's work is no longer wanted")
        if now - self._busy_at > _IDLE_SECONDS and not limits.may_idle:
            text = f"the script hung: it did nothing for {format_duration(_IDLE_SECONDS)}"
            return PotluckError(text, Code.SCRIPT_HUNG, round(_IDLE_SECONDS), 1)
        if now - self._progress_at > limits.seconds:
            text = (
                f"the script ended no round in {format_duration(limits.seconds)}, which is its [code] timeout"
            )
            return PotluckError(text, Code.SCRIPT_HUNG, round(limits.seconds), 0)
        if self._out_of_memory(family):
            text = f"the script filled the memory that it can have, {format_size(limits.memory)}"
            return PotluckError(text, Code.SCRIPT_MEMORY, limits.memory)
        return self.overfull()

    def _out_of_memory(self, family: list[psutil.Process]) -> bool:
        free = psutil.virtual_memory().available  # which also shows what it has put in shared memory
        if free < _SPARE_MEMORY and self._free_memory - free > self._limits.memory / 2:
            return True
        # Copies of a process share most of their pages. Counting those once is slow, so it comes second.
        sizes = (
            (lambda p: p.memory_info().rss),
            (lambda p: getattr(info := p.memory_full_info(), "pss", info.rss)),
        )
        return all(_total(family, size) > self._limits.memory for size in sizes)


def _total(family: list[psutil.Process], measure: Callable[[psutil.Process], float]) -> float:
    total = 0.0
    for member in family:
        with contextlib.suppress(psutil.Error):
            total += measure(member)
    return total


def _size_of(folder: Path) -> int:
    size = 0
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            with contextlib.suppress(OSError):
                size += max(os.lstat(os.path.join(parent, name)).st_size, 4096)
    return size
