"""A seccomp filter. It leaves a process its memory, its threads and what it has open, and a script more."""

from __future__ import annotations

import errno
import os
import socket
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
# Something else must say which files these reach. With no setsid or setpgid, no process leaves its group.
_SCRIPTS = """
    creat mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 link linkat symlink symlinkat
    getdents chdir fchdir umask ftruncate fallocate fsync fdatasync msync flock fadvise64 readahead mincore
    pwrite64 preadv pwritev preadv2 pwritev2 sendfile copy_file_range memfd_create
    getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr
    dup2 dup3 pipe close_range epoll_create epoll_create1 epoll_ctl epoll_wait
    epoll_pwait eventfd timerfd_create timerfd_settime fork vfork execve wait4 waitid set_tid_address
    getppid getpgrp getpgid getsid getgroups getresuid getresgid getpriority sched_getattr set_mempolicy
    alarm setitimer getitimer pause rt_sigsuspend rt_sigtimedwait rt_sigpending
    bind listen accept accept4 shutdown getsockname getpeername getsockopt setsockopt
    sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg
"""
# Landlock does not guard these. Outside a mount namespace they do nothing, and say that they did it.
_ATTRIBUTES = "chmod fchmod fchmodat fchmodat2 utime utimes utimensat setxattr lsetxattr fsetxattr"
_NEW_NAMESPACES = 0x7E020000
_LOCKING_FCNTL = (4, 5, 6, 7, 36, 37, 38, 1031, 1032, 1033, 1034)  # and flags, a pipe's size, and seals
_NAMING_PRCTL = (15, 16)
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
        self._add(seccomp.ALLOW, _COMPUTING + _OPENING * may_open)
        rules.add_rule(
            seccomp.ALLOW, "clone", seccomp.Arg(0, seccomp.MASKED_EQ, _CLONE_THREAD, _CLONE_THREAD)
        )
        # A filter cannot see this one's flags. Told that it is missing, the C library uses clone.
        rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
        for command in _HARMLESS_FCNTL:
            rules.add_rule(seccomp.ALLOW, "fcntl", seccomp.Arg(1, seccomp.EQ, command))
        rules.add_rule(seccomp.ALLOW, "tgkill", seccomp.Arg(0, seccomp.EQ, os.getpid()))

    def allow_scripts(self, namespaces: bool, own_signals: bool, network: bool) -> None:
        """The first two say that it has namespaces of its own, and that its signals cannot leave."""
        seccomp = _library()
        allow = seccomp.ALLOW

        def equal(place: int, value: int) -> Any:
            return seccomp.Arg(place, seccomp.EQ, value)

        self._add(allow, _SCRIPTS + "tkill tgkill" * own_signals)
        # A pool of processes copes with being told that one has ended already, and not with a refusal.
        self._add(allow if own_signals else seccomp.ERRNO(errno.ESRCH), "kill")
        self._add(allow if namespaces else seccomp.ERRNO(0), _ATTRIBUTES)
        self._add(allow, "clone", seccomp.Arg(0, seccomp.MASKED_EQ, _NEW_NAMESPACES, 0))
        self._add(allow, "prlimit64 sched_setaffinity", equal(0, 0))
        for command in _LOCKING_FCNTL:
            self._add(allow, "fcntl", equal(1, command))
        for command in _NAMING_PRCTL:
            self._add(allow, "prctl", equal(0, command))
        if namespaces or network:
            self._add(allow, "connect socketpair" + " truncate" * namespaces)
            for family in (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK):
                self._add(allow, "socket", equal(0, family))
            return
        # A local socket reaches the volunteer's other programs, by connecting or by a datagram. CUDA listens
        # on one.
        for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
            self._add(
                allow,
                "socket socketpair",
                equal(0, socket.AF_UNIX),
                seccomp.Arg(1, seccomp.MASKED_EQ, 0xF, kind),
            )

    def load(self) -> None:
        self._rules.load()

    def _add(self, action: int, names: str, *conditions: Any) -> None:
        seccomp = _library()
        for name in names.split():
            if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:  # each architecture lacks some
                self._rules.add_rule(action, name, *conditions)
