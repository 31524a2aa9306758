"""The pipe into a sandbox. A message is a JSON object and some bytes."""

from __future__ import annotations

import json
import struct
from typing import IO, Any

_LENGTHS = struct.Struct("<IQ")


class Channel:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def send(self, kind: str, content: bytes = b"", **fields: Any) -> None:
        header = json.dumps({"kind": kind, **fields}).encode()
        self._outgoing.write(_LENGTHS.pack(len(header), len(content)) + header)
        self._outgoing.write(content)
        self._outgoing.flush()

    def receive(self) -> tuple[dict[str, Any], bytes]:
        header, content = _LENGTHS.unpack(self._read(_LENGTHS.size))
        return json.loads(self._read(header)), self._read(content)

    def _read(self, length: int) -> bytes:
        if len(content := self._incoming.read(length)) != length:
            raise EOFError
        return content
