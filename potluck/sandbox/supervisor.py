"""Ends every process that a script has started, once the script or its worker is gone."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import time

_ADOPT_ORPHANS = 36  # PR_SET_CHILD_SUBREAPER, so that they stay in the worker's sight
_LOOK_SECONDS = 0.1


def supervise() -> None:
    """Returns in a child, which leads a process group of its own. Windows has no such groups."""
    if not hasattr(os, "fork"):
        return
    worker = os.getppid()
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_ADOPT_ORPHANS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    if not (script := os.fork()):
        os.setpgid(0, 0)
        return
    os.closerange(0, 64)  # so that the worker sees the pipes end with the script
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    code = 0
    with contextlib.suppress(KeyboardInterrupt, ChildProcessError):
        while os.getppid() == worker:
            ended, status = os.waitpid(-1, os.WNOHANG)
            if ended == script:
                code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                break
            time.sleep(0 if ended else _LOOK_SECONDS)
    for kill in (os.killpg, os.kill):  # it may not have its group yet
        with contextlib.suppress(OSError):
            kill(script, signal.SIGKILL)
    os._exit(code)
