"""Reads a request's body, and stops as soon as it is seen to be too large."""

from __future__ import annotations

import asyncio
import contextlib
import json
import zlib
from typing import Any, AsyncIterator, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import Request

from edge_agent.serving.limits import MOST_JSON_LISTS, WAITING_BODIES, Capacity, RefusalError
from potluck.errors import PotluckError, first_line
from potluck.text import printable
from potluck.units import format_size

Fields = TypeVar("Fields", bound=BaseModel)
_READING_SECONDS = 120
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Bodies:
    def __init__(self, largest: int) -> None:
        self._largest, self._room = largest, Capacity(WAITING_BODIES * largest)

    @contextlib.asynccontextmanager
    async def read(self, request: Request, largest: int | None = None) -> AsyncIterator[bytes]:
        """It counts against the room for all bodies until the block ends."""
        pieces: list[bytes] = []
        try:
            try:
                reading = self._read(request, min(self._largest, largest or self._largest), pieces)
                await asyncio.wait_for(reading, _READING_SECONDS)
            except asyncio.TimeoutError:
                raise RefusalError(408, f"the request took over {_READING_SECONDS} s to arrive.") from None
            except zlib.error as error:
                raise PotluckError(f"the body cannot be unpacked ({first_line(error)}).") from None
            pieces[:] = [b"".join(pieces)]
            yield pieces[0]
        finally:
            self._room.used -= sum(map(len, pieces))

    async def _read(self, request: Request, largest: int, pieces: list[bytes]) -> None:
        def check(size: int) -> None:
            if size > largest:
                advice = ", or raise --max-request" if largest == self._largest else ""
                raise RefusalError(413, f"the request is over {format_size(largest)}. Send less{advice}.")

        check(int(request.headers.get("content-length", 0)))
        encoding = request.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise RefusalError(415, "Content-Encoding must be gzip or deflate, or be left out.")
        unpacker = None if encoding == "identity" else zlib.decompressobj(_GZIP_OR_ZLIB)
        sent = size = 0
        async for chunk in request.stream():
            piece = unpacker.decompress(chunk, largest - size + 1) if unpacker else chunk
            sent, size = sent + len(chunk), size + len(piece)
            check(max(sent, size))
            self._room.take(len(piece))
            pieces.append(piece)
        if unpacker and (unpacker.unused_data or not unpacker.eof):
            raise zlib.error("it is not one whole stream")


def parse_json(text: bytes | str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise PotluckError(f"{what} is not valid JSON ({first_line(error)[:200]}).") from None


def parse_fields(kind: type[Fields], text: bytes) -> Fields:
    if text.count(b"[") + text.count(b"{") > MOST_JSON_LISTS:
        raise RefusalError(
            413, f"the JSON has over {MOST_JSON_LISTS:,} lists. Send the data flat, or binary."
        )
    if not isinstance(document := parse_json(text, "the request"), dict):
        raise PotluckError("the request must be a JSON object.")
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        problem = error.errors()[0]
        place = printable(".".join(map(str, problem["loc"])), 100)
        raise PotluckError(f"{place}: {problem['msg']}.") from None
