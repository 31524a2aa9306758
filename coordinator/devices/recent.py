"""What every device of a round asks for, kept for a moment so that it is looked up and read once."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Recent(Generic[Key, Value]):
    def __init__(self, read: Callable[[Key], Value], seconds: float, most: int) -> None:
        """`read` blocks. A failure is not kept."""
        self._read, self._seconds, self._most = read, seconds, most
        self._kept: dict[Key, asyncio.Future[Value]] = {}

    async def get(self, key: Key) -> Value:
        if key not in self._kept:
            if len(self._kept) >= self._most:
                return await asyncio.to_thread(self._read, key)
            self._kept[key] = asyncio.ensure_future(asyncio.to_thread(self._read, key))
            asyncio.get_running_loop().call_later(self._seconds, self.forget, key)
        try:
            return await asyncio.shield(self._kept[key])
        except Exception:
            self.forget(key)
            raise

    def forget(self, key: Key) -> None:
        self._kept.pop(key, None)
