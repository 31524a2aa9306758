"""Landlock: the kernel hides every file but those listed. See landlock(7)."""

from __future__ import annotations

import ctypes
import os
import struct
from typing import Iterable, Mapping

_CREATE, _ADD_RULE, _RESTRICT = 444, 445, 446  # the same on every architecture
_NO_NEW_PRIVILEGES = 38
_WRITE_FILE, _READ_FILE, _READ_FOLDER, _REMOVE_FILE, _MAKE_FILE, _TRUNCATE = 2, 4, 8, 32, 256, 1 << 14
_MAKE_DEVICES = 64 | 2048
_SCOPES = 3  # abstract sockets and signals stay within the sandbox

RUN, READ = 1, _READ_FILE | _READ_FOLDER
# NVIDIA's driver truncates a thread's name as it writes it, and gives up if it may not.
WRITE = READ | _WRITE_FILE | _TRUNCATE
# Files can be made there, and those of others cannot be listed.
SHARE = WRITE & ~_READ_FOLDER | _MAKE_FILE | _REMOVE_FILE
OWN = (1 << 15) - 1 & ~_MAKE_DEVICES
_OF_FILES = RUN | _READ_FILE | _WRITE_FILE | _TRUNCATE

_PROC = ("self", "cpuinfo", "meminfo", "stat", "devices", "modules", "driver", "sys/vm", "device-tree")
PROC = tuple(f"/proc/{name}" for name in _PROC)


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


def guards_truncation() -> bool:
    return version() >= 3


def scopes_signals() -> bool:
    return version() >= 6


def restrict(allowed: Mapping[int, Iterable[str]]) -> None:
    """Paths by what may be done there. It binds this thread and those that it starts, so call it early."""
    known = (1 << {1: 13, 2: 14}.get(version(), 15)) - 1
    handled = struct.pack("=3Q", known, 0, _SCOPES) if scopes_signals() else struct.pack("=Q", known)
    rules = _call(_CREATE, handled, len(handled), 0)
    for access, paths in allowed.items():
        for path in filter(os.path.exists, paths):
            handle = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", access & known & (-1 if os.path.isdir(path) else _OF_FILES), handle)
            _call(_ADD_RULE, rules, 1, rule, 0)
            os.close(handle)
    ctypes.CDLL(None).prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    _call(_RESTRICT, rules, 0)
    os.close(rules)
