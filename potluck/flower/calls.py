"""Calls from any of the ServerApp's threads to the coordinator, over the one pipe."""

from __future__ import annotations

import itertools
import os
import queue
import threading
from typing import Any

from potluck.sandbox.channel import Channel


class Calls:
    def __init__(self, channel: Channel) -> None:
        self._channel, self._numbers, self._writing = channel, itertools.count(), threading.Lock()
        self._waiting: dict[int, queue.SimpleQueue[tuple[dict[str, Any], bytes]]] = {}
        self.replaying = False  # the coordinator is answering from its journal
        threading.Thread(target=self._listen, daemon=True).start()

    def ask(self, kind: str, content: bytes = b"", **fields: Any) -> tuple[dict[str, Any], bytes]:
        with self._writing:
            number = next(self._numbers)
            answer = self._waiting[number] = queue.SimpleQueue()
            self._channel.send(kind, content, call=number, **fields)
        return answer.get()

    def _listen(self) -> None:
        try:
            while True:
                answer, content = self._channel.receive()
                self.replaying = answer["replaying"]
                self._waiting.pop(answer["call"]).put((answer, content))
        finally:
            os._exit(1)  # the job is over, and nothing that the app catches may keep it going
