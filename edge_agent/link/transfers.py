"""Blobs down and updates up. Both resume where a cut left them."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import AsyncIterator, BinaryIO, Callable

from edge_agent.link.connection import Connection
from edge_agent.link.session import Session
from edge_agent.traffic.meter import PACKET_BYTES, Meter
from potluck.errors import Code, PassingError
from potluck.files import hash_file, naming
from potluck.transport.protocol import CHUNK_BYTES
from protos.v1 import device_pb2
from protos.v1.device_pb2 import Blob, CatchUpReply, UploadHeader, UploadRequest


class Transfers:
    """The transfers of one assignment, or of the `followed` model."""

    def __init__(
        self,
        connection: Connection,
        meter: Meter,
        assignment: int,
        on_bytes: Callable[[int], None],
        on_trouble: Callable[[str], None],
        followed: device_pb2.Assignment | None = None,
    ) -> None:
        self._job, self._version = (followed.job, followed.model_version) if followed else ("", 0)
        self._connection, self._meter, self._assignment = connection, meter, assignment
        self._on_bytes, self._on_trouble = on_bytes, on_trouble

    async def catch_up(self, have_version: int | None, have_hash: bytes) -> CatchUpReply:
        request = device_pb2.CatchUpRequest(
            assignment=self._assignment,
            have_version=have_version,
            have_hash=have_hash,
            job=self._job,
            version=self._version,
        )

        async def ask(session: Session) -> CatchUpReply:
            reply: CatchUpReply = await session.stub.CatchUp(request, metadata=session.metadata)
            return reply

        return await self._connection.call(ask, self._on_trouble)

    async def download(self, blob: Blob, target: Path) -> None:
        partial = target.with_suffix(".part")

        async def fetch(session: Session) -> None:
            with naming(partial), partial.open("ab") as file:
                while file.tell() < blob.size and await self._fetch_piece(session, blob, file):
                    pass

        loop = asyncio.get_running_loop()
        for _ in range(2):  # what an earlier run left may be damaged
            await self._connection.call(fetch, self._on_trouble)
            if await loop.run_in_executor(None, hash_file, partial) == blob.sha256.hex():
                partial.replace(target)  # with no wait for the disk, since it is checked whenever it is used
                return
            partial.unlink()
        raise PassingError("a download does not match its hash", Code.DAMAGED)

    async def _fetch_piece(self, session: Session, blob: Blob, file: BinaryIO) -> bool:
        """Whether to ask for more. Reading slowly limits nothing, since gRPC takes in megabytes ahead."""
        start, limited = file.tell(), bool(self._meter.rate("down"))
        length = self._meter.piece("down", blob.size - start)
        await asyncio.sleep(self._meter.wait_for("down", length))
        request = device_pb2.DownloadRequest(
            assignment=self._assignment,
            sha256=blob.sha256,
            offset=start,
            job=self._job,
            length=length * limited,
        )
        call = session.stub.Download(request, metadata=session.metadata)
        try:
            async for reply in call:
                self._meter.count("down", PACKET_BYTES + len(reply.chunk))
                if file.tell() + len(reply.chunk) > blob.size:
                    return False
                file.write(reply.chunk)
                self._connection.heard()  # on a slow link, the pulse queues behind these chunks
                self._on_bytes(len(reply.chunk))
                if not limited and self._meter.rate("down"):  # a limit has just been set
                    break
        finally:
            call.cancel()
            self._meter.count("up", 2 * PACKET_BYTES)
        return file.tell() > start

    async def upload(self, header: UploadHeader, source: Path, resume: bool) -> None:
        async def chunks() -> AsyncIterator[UploadRequest]:
            request = UploadRequest(header=header)
            with source.open("rb") as file:
                file.seek(header.offset)
                while (chunk := file.read(self._meter.piece("up", CHUNK_BYTES))) or request.HasField(
                    "header"
                ):
                    request.chunk = chunk
                    await asyncio.sleep(self._meter.wait_for("up", len(chunk)))
                    self._meter.count("up", PACKET_BYTES + request.ByteSize())
                    self._on_bytes(len(chunk))
                    yield request
                    request = UploadRequest()

        async def send(session: Session) -> None:
            nonlocal resume
            if resume:
                request = device_pb2.UploadOffsetRequest(
                    assignment=self._assignment, sha256=header.update.sha256
                )
                header.offset = (await session.stub.UploadOffset(request, metadata=session.metadata)).offset
            resume = True
            await session.stub.Upload(chunks(), metadata=session.metadata)

        await self._connection.call(send, self._on_trouble)
