"""What one request may ask for, and how much of them may wait."""

from __future__ import annotations

import contextlib
from typing import Iterator

from potluck.errors import PotluckError

MOST_SAMPLES = 256
MOST_TEXT_BYTES = 1_000_000  # a tokeniser takes about a second for so many
MOST_JSON_LISTS = 2_000_000  # each takes 3 bytes to send, and some 70 to hold
MOST_IMAGE_PIXELS, MOST_REQUEST_PIXELS = 64_000_000, 256_000_000
WAITING_SAMPLES, WAITING_PROMPTS = 1024, 64
WAITING_BODIES = 8  # of the largest size


class RefusalError(PotluckError):
    """With its status in HTTP. That of any other PotluckError is 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Capacity:
    def __init__(self, most: int) -> None:
        self.most, self.used = most, 0

    @contextlib.contextmanager
    def holding(self, amount: int) -> Iterator[None]:
        self.take(amount)
        try:
            yield
        finally:
            self.used -= amount

    def take(self, amount: int) -> None:
        if self.used + amount > self.most:
            raise RefusalError(503, "too many requests are waiting. Try again in a moment.")
        self.used += amount
