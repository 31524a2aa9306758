"""The pipe into a sandbox. A message is a JSON object and some bytes."""

from __future__ import annotations

import json
import math
import struct
from typing import IO, Any, Iterable

_LENGTHS = struct.Struct("<IQ")


class Channel:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def send(self, kind: str, content: bytes = b"", **fields: Any) -> None:
        header = json.dumps({"kind": kind, **fields}).encode()
        self._outgoing.write(_LENGTHS.pack(len(header), len(content)) + header)
        self._outgoing.write(content)
        self._outgoing.flush()

    def receive(self, most: float = math.inf) -> tuple[dict[str, Any], bytes]:
        header, content = _LENGTHS.unpack(self._read(_LENGTHS.size))
        if header + content > most:
            raise ValueError("the message is too long")
        return json.loads(self._read(header)), self._read(content)

    def stream(self, pieces: Iterable[memoryview]) -> None:
        """After a message that says what they are."""
        for piece in pieces:
            self._outgoing.write(piece)
        self._outgoing.flush()

    def fill(self, buffers: Iterable[memoryview]) -> None:
        for buffer in buffers:
            if self._incoming.readinto(buffer) != len(buffer):  # type: ignore[attr-defined]
                raise EOFError

    def _read(self, length: int) -> bytes:
        if len(content := self._incoming.read(length)) != length:
            raise EOFError
        return content
