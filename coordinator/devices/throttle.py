"""Limits how often strangers at one address may try to get in."""

import time
from collections import Counter

MAX_ATTEMPTS = 20
WINDOW_SECONDS = 60.0


class Throttle:
    def __init__(self) -> None:
        self._attempts = Counter[str]()
        self._since = time.monotonic()

    def exhausted(self, host: str) -> bool:
        return self._current()[host] >= MAX_ATTEMPTS

    def count(self, host: str) -> None:
        self._current()[host] += 1

    def _current(self) -> Counter[str]:
        if time.monotonic() - self._since > WINDOW_SECONDS:
            self._attempts, self._since = Counter(), time.monotonic()
        return self._attempts
