"""Keeps the garbage collector off what lasts: large imports, and a fleet's connections."""

from __future__ import annotations

import contextlib
import gc
from typing import Iterator


@contextlib.contextmanager
def lasting_imports() -> Iterator[None]:
    """Keeps the garbage collector off modules that stay until the process ends.

    It would search them many times while they load, and again at exit, which is about a quarter of the cost
    of a process that only imports torch. No cycle that exists at the end of the block is ever freed, so this
    is for the start of our own programs, and not for code that users import.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def collect_seldom() -> None:
    """For a process with thousands of connections, where a full search for cycles takes most of a second."""
    gc.set_threshold(50_000, 20, 20)
