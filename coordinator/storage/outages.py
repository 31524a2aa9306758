"""Waits out a full disk, or a database or an object store that is away, so that nothing is lost."""

import asyncio
import errno
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from potluck.errors import OutageError, StorageError, first_line

log = logging.getLogger(__name__)

T = TypeVar("T")
_PASSING = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EMFILE, errno.ENFILE)
_RETRY_SECONDS = 1.0
_REMEMBERED_SECONDS = 12.0  # longer than agents wait between tries


def may_pass(error: BaseException) -> bool:
    return isinstance(error, StorageError) or (isinstance(error, OSError) and error.errno in _PASSING)


def describe(error: BaseException) -> str:
    if isinstance(error, OutageError):
        return f"{error.brief}. Work goes on by itself once it is back"
    cause = first_line(error)
    return f"the coordinator cannot write to its disk ({cause}). Free some space, and work goes on by itself"


class Storage:
    def __init__(self) -> None:
        self._trouble, self._noted_at = "", -math.inf
        self._news = False

    @property
    def trouble(self) -> str:
        """Why work stands still; empty if it does not."""
        return self._trouble if time.monotonic() - self._noted_at < _REMEMBERED_SECONDS else ""

    def note(self, error: BaseException) -> None:
        if not self.trouble:
            log.warning(
                "%s", f"{error}. Work waits for it" if isinstance(error, OutageError) else describe(error)
            )
        self._trouble, self._noted_at = describe(error), time.monotonic()
        self._news = True

    def take_news(self) -> bool:
        """Whether storage has refused since this was last asked."""
        news, self._news = self._news, False
        return news

    def note_progress(self) -> None:
        self._noted_at = -math.inf

    async def insist(self, work: Callable[[], T]) -> T:
        """Runs `work` in a thread, again and again for as long as storage refuses."""
        return await self.persist(lambda: asyncio.to_thread(work))

    async def persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                return await attempt()
            except (OSError, StorageError) as error:
                if not may_pass(error):
                    raise
                self.note(error)
            await asyncio.sleep(_RETRY_SECONDS)
