"""Whether the volunteer is using the machine, for --when-idle."""

from __future__ import annotations

import contextlib
import math
import time
from collections import deque
from typing import NamedTuple

import psutil

from edge_agent.machine.nvidia import ask_driver

SAMPLE_SECONDS = 0.5
QUIET_SECONDS = 30.0
# A desktop that is left alone takes less than this. A program that we crowd still gets more.
_BUSY_CORES, _BUSY_GPU = 0.4, 0.2
_IN_A_ROW = 3  # so that a moment's work costs no round
_GPU_SECONDS = 5.0


class _Spent(NamedTuple):
    at: float
    by_all: float
    by_us: float


class Activity:
    """Judges samples of what other programs take."""

    def __init__(self) -> None:
        self._recent: deque[bool] = deque(maxlen=_IN_A_ROW)
        self._busy_at = -math.inf

    def in_use(self, now: float, cores: float, gpu: float) -> bool:
        self._recent.append(cores > _BUSY_CORES or gpu > _BUSY_GPU)
        if sum(self._recent) == _IN_A_ROW:
            self._busy_at = now
        return now - self._busy_at < QUIET_SECONDS


class OtherWork:
    def __init__(self) -> None:
        self._activity, self._last = Activity(), _spent()
        self._gpu, self._gpu_at = 0.0, -math.inf

    def look(self, yielded: bool) -> bool:
        """Drivers tell only the whole GPU's load, so that counts once we have `yielded` it. This blocks."""
        last, now = self._last, _spent()
        self._last = now
        # Only Linux adds the time of a process that has ended to its parent's.
        ours = now.by_us - last.by_us if now.by_us >= last.by_us else math.inf
        if not yielded:
            self._gpu, self._gpu_at = 0.0, now.at
        elif now.at - self._gpu_at > _GPU_SECONDS:
            loads = (row[0].rstrip(" %") for row in ask_driver("utilization.gpu"))
            self._gpu, self._gpu_at = max((int(x) / 100 for x in loads if x.isdigit()), default=0.0), now.at
        cores = (now.by_all - last.by_all - ours) / max(now.at - last.at, SAMPLE_SECONDS / 2)
        return self._activity.in_use(now.at, cores, self._gpu)


def _spent() -> _Spent:
    agent, ours = psutil.Process(), 0.0
    for process in (agent, *agent.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            ours += sum(process.cpu_times()[:4])
    everyone = psutil.cpu_times()
    return _Spent(time.monotonic(), everyone.user + everyone.system + getattr(everyone, "nice", 0.0), ours)
