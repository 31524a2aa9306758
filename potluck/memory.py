"""How much memory this process may have."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path

import psutil


def memory_limit() -> int:
    """The machine's memory, or less where a container or `ulimit` says so."""
    limits = [psutil.virtual_memory().total]
    if sys.platform == "linux":
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
        for name in ("memory.max", "memory/memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):
                limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limit for limit in limits if limit > 0)


def spare_memory() -> int:
    return min(psutil.virtual_memory().available, memory_limit() - psutil.Process().memory_info().rss)
