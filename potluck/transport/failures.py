"""An error as it leaves a process or a device: a kind, a code and some numbers."""

from __future__ import annotations

import errno

from potluck.errors import Code, KilledError, PotluckError
from protos.v1.device_pb2 import Failure


def failure_of(error: BaseException) -> Failure:
    """None of the error's text is in it. That may quote a volunteer's cells, labels or paths."""
    if isinstance(error, PotluckError):
        kind = Failure.KIND_CRASHED if error.passing else Failure.KIND_DECLINED
        if error.code == Code.DIVERGED:
            kind = Failure.KIND_DIVERGED
        return Failure(kind=kind, code=error.code.value, numbers=error.numbers, exception=error.exception)
    code = Code.KILLED if isinstance(error, KilledError) else Code.UNEXPECTED
    if isinstance(error, OSError):
        code = Code.DISK_FULL if error.errno in (errno.ENOSPC, errno.EDQUOT) else Code.SYSTEM
    return Failure(kind=Failure.KIND_CRASHED, code=code.value)
