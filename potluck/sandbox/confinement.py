"""The sandbox of an owner's script, which may start processes, and write in one folder."""

from __future__ import annotations

import contextlib
from typing import NamedTuple, Sequence

from potluck.sandbox import landlock, syscalls

_FOR_A_NETWORK = (
    "/etc/resolv.conf",
    "/etc/hosts",
    "/etc/nsswitch.conf",
    "/etc/ssl/certs",
    "/etc/pki/tls/certs",
)
_RANDOM, _BLANK = ("/dev/urandom", "/dev/random"), ("/dev/null", "/dev/zero", "/proc/self/task")


class Confinement(NamedTuple):
    kind: str  # "bubblewrap", "landlock", or empty for none
    readable: Sequence[str]
    devices: Sequence[str]
    scratch: str
    network: bool

    @property
    def visible(self) -> list[str]:
        return [*self.readable, *_FOR_A_NETWORK * self.network]


def shut_in(confinement: Confinement) -> None:
    """From within, while the process has one thread. bubblewrap has done its part before."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")  # if memory runs out, the script goes before the volunteer's programs
    if not confinement.kind or (confinement.kind == "bubblewrap" and not syscalls.available()):
        return
    namespaces = confinement.kind == "bubblewrap"
    rules = syscalls.Filter(may_open=True)
    rules.allow_scripts(namespaces, namespaces or landlock.scopes_signals(), confinement.network)
    if not namespaces:
        landlock.restrict(
            {
                landlock.READ | landlock.RUN: [*confinement.visible, *landlock.PROC, *_RANDOM],
                landlock.WRITE: [*confinement.devices, *_BLANK],
                landlock.SHARE: ["/dev/shm"],  # where the C library keeps the locks between processes
                landlock.OWN: [confinement.scratch],
            }
        )
    rules.load()
