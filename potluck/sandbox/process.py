"""The sandboxed process. It shuts itself in before it sees any model."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import socket
import sys
import tempfile

from potluck.errors import Code, first_line
from potluck.sandbox import kinds, landlock, syscalls
from potluck.sandbox.channel import Channel

_DIE_WITH_PARENT = 1


def main(kind: str) -> None:
    channel = Channel(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # what a library prints must not enter the pipe
    ctypes.CDLL(None).prctl(_DIE_WITH_PARENT, ctypes.c_ulong(signal.SIGKILL))
    # Nowhere is writable, and the search for such a place fails in packages that torch imports, like dill.
    tempfile.tempdir = "/nonexistent"
    try:
        rules = syscalls.Filter(may_open=kind != "seccomp") if syscalls.available() else None
        if kind == "landlock":
            landlock.restrict(
                {
                    landlock.READ: [*kinds.readable(), *landlock.PROC, "/dev/urandom"],
                    landlock.WRITE: [*kinds.gpu_nodes(), "/dev/null", "/proc/self/task"],
                }
            )
        from potluck.sandbox.rehearsal import rehearse
        from potluck.sandbox.service import Service

        service = Service(channel, channel.receive()[0])
        # Checkpointing takes seconds to import, so it is left for later wherever there is a later.
        rehearse(service.device, checkpointing=kind == "seccomp")
        if rules:
            rules.load()
        rehearse(service.device, checkpointing=False)  # shows that the accelerator works in here
    except Exception as error:
        channel.send("error", code=Code.UNEXPECTED.value, text=f"{type(error).__name__}: {first_line(error)}")
        return
    channel.send("done")
    with contextlib.suppress(EOFError):
        while True:
            request, content = channel.receive()
            if request["kind"] == "reach":
                channel.send("done", reached=_reach(request["path"], request["port"]))
            else:
                service.answer(request, content)
    os._exit(0)


def _reach(path: str, port: int) -> list[str]:
    reached = []
    with contextlib.suppress(OSError), open(path, "rb"):
        reached.append("files")
    with contextlib.suppress(OSError), socket.socket() as probe:
        probe.connect((b"127.0.0.1", port))
        reached.append("the network")
    return reached
