"""A seccomp filter that leaves a process its memory, its threads and what it has open."""

from __future__ import annotations

import errno
import os
from typing import Any

_COMPUTING = """
    read readv pread64 write writev close lseek dup ioctl pipe2 eventfd2 poll ppoll select pselect6
    fstat stat lstat newfstatat statx getcwd
    mmap munmap mremap mprotect madvise brk mlock munlock mbind get_mempolicy membarrier
    futex set_robust_list rseq sched_yield sched_getaffinity sched_getparam sched_getscheduler getcpu
    sched_get_priority_max sched_get_priority_min
    rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall exit exit_group
    clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times getrusage
    getrandom getpid gettid getuid geteuid getgid getegid uname sysinfo arch_prctl getrlimit
"""
_OPENING = "open openat access faccessat faccessat2 getdents64 readlink readlinkat statfs fstatfs"
_CLONE_THREAD = 0x10000
# Duplicating, and reading and setting close-on-exec. F_SETOWN would let a pipe signal another process.
_HARMLESS_FCNTL = (0, 1, 2, 3, 1030)


def _library() -> Any:
    try:
        import pyseccomp
    except (ImportError, RuntimeError, OSError):  # it needs the system's libseccomp
        return None
    return pyseccomp


def available() -> bool:
    try:
        with open("/proc/self/status") as status:
            return "Seccomp:" in status.read() and _library() is not None
    except OSError:
        return False


class Filter:
    """Made early, since finding libseccomp starts a program."""

    def __init__(self, may_open: bool) -> None:
        """`may_open` is for sandboxes in which something else hides the files."""
        seccomp = _library()
        self._rules = rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
        rules.set_attr(seccomp.Attr.CTL_TSYNC, 1)  # torch has started its threads by the time it is loaded
        for name in (_COMPUTING + _OPENING * may_open).split():
            if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:  # each architecture lacks some
                rules.add_rule(seccomp.ALLOW, name)
        rules.add_rule(
            seccomp.ALLOW, "clone", seccomp.Arg(0, seccomp.MASKED_EQ, _CLONE_THREAD, _CLONE_THREAD)
        )
        # A filter cannot see this one's flags. Told that it is missing, the C library uses clone.
        rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
        for command in _HARMLESS_FCNTL:
            rules.add_rule(seccomp.ALLOW, "fcntl", seccomp.Arg(1, seccomp.EQ, command))
        rules.add_rule(seccomp.ALLOW, "tgkill", seccomp.Arg(0, seccomp.EQ, os.getpid()))

    def load(self) -> None:
        self._rules.load()
