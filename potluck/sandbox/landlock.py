"""Landlock: the kernel hides every file but those listed. See landlock(7)."""

from __future__ import annotations

import ctypes
import os
import struct
from typing import Iterable

_CREATE, _ADD_RULE, _RESTRICT = 444, 445, 446  # the same on every architecture
_WRITE_FILE, _READ_FILE, _READ_FOLDER, _TRUNCATE = 2, 4, 8, 1 << 14
_NO_NEW_PRIVILEGES = 38


def _call(number: int, *arguments: bytes | int | None) -> int:
    words = [ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *arguments)]
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result


def version() -> int:
    try:
        return _call(_CREATE, None, 0, 1)
    except OSError:
        return 0


def restrict(readable: Iterable[str], writable: Iterable[str]) -> None:
    """It binds this thread and those that it starts, so call it before there are others."""
    known = (1 << {1: 13, 2: 14}.get(version(), 15)) - 1
    rules = _call(_CREATE, struct.pack("=Q", known), 8, 0)
    # NVIDIA's driver truncates a thread's name as it writes it, and gives up if it may not.
    writing = _READ_FILE | _WRITE_FILE | (_TRUNCATE & known)
    for paths, access in ((readable, _READ_FILE), (writable, writing)):
        for path in filter(os.path.exists, paths):
            handle = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", access | _READ_FOLDER * os.path.isdir(path), handle)
            _call(_ADD_RULE, rules, 1, rule, 0)
            os.close(handle)
    ctypes.CDLL(None).prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    _call(_RESTRICT, rules, 0)
    os.close(rules)
