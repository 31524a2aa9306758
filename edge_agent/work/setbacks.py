"""Ends the retries of a job that keeps failing in a way that waiting does not mend."""

from __future__ import annotations

import contextlib
from collections import Counter
from typing import Iterator

from potluck.errors import Code, PotluckError

# For each, how many in a row are too many, and what the volunteer can do.
_REPEATS = {
    Code.DAMAGED: (3, "Check the disk, and that no other program changes the agent's home"),
    Code.WORKER_ENDED: (5, "Run `edge-agent doctor`"),
    Code.SCRIPT_KILLED: (3, "Free some memory"),
    Code.UNEXPECTED: (5, "Run `edge-agent doctor`"),
}


class Setbacks:
    def __init__(self) -> None:
        self._counts: dict[str, Counter[Code]] = {}

    @contextlib.contextmanager
    def counting(self, job: str) -> Iterator[None]:
        try:
            yield
        except PotluckError as error:
            if not error.passing or error.code not in _REPEATS:
                raise
            (counts := self._counts.setdefault(job, Counter()))[error.code] += 1
            most, advice = _REPEATS[error.code]
            if counts[error.code] < most:
                raise
            raise PotluckError(
                f"this device gives up the job, which failed here {counts[error.code]} times in a row "
                f"({str(error).rstrip('.')}). {advice}, then join again.",
                Code.KEEPS_FAILING,
            ) from None
        self._counts.pop(job, None)
