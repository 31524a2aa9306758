"""The queue of events on their way to the scheduler."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from coordinator.rounds.events import Event


@dataclass
class Letter:
    event: Event
    # What the resulting actions need and the scheduler need not know, such as blob names.
    enclosure: Any = None
    handled: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class Push:
    """The enclosure of a Flower app's messages."""

    answers: dict[str, Any]
    # Filled in as they are recorded.
    numbers: list[int] = field(default_factory=list)
    kept: set[str] = field(default_factory=set)


class Mailbox:
    def __init__(self) -> None:
        self.letters: asyncio.Queue[Letter] = asyncio.Queue()

    def post(self, event: Event, enclosure: Any = None) -> Letter:
        letter = Letter(event, enclosure)
        self.letters.put_nowait(letter)
        return letter

    async def deliver(self, event: Event, enclosure: Any = None) -> None:
        """Returns once every action that the event caused has been carried out."""
        await self.post(event, enclosure).handled.wait()
