"""One signed-in connection to the coordinator."""

from __future__ import annotations

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Any, AsyncIterator, Callable

import grpc
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from grpc import StatusCode

from edge_agent.threads import in_daemon_thread
from potluck.errors import PotluckError
from potluck.text import printable
from potluck.transport import protocol
from potluck.transport.address import Address
from potluck.transport.pinning import (
    SERVER_NAME,
    Certificate,
    UnreachableError,
    WrongServerError,
    fetch_certificate,
)
from protos.v1.device_pb2 import ConnectReply, ConnectRequest, Hello
from protos.v1.device_pb2_grpc import CoordinatorStub

_OPTIONS = (("grpc.ssl_target_name_override", SERVER_NAME), *protocol.DIALLING, *protocol.MESSAGE_LIMITS)
_FINAL = (
    StatusCode.PERMISSION_DENIED,
    StatusCode.FAILED_PRECONDITION,
    StatusCode.INVALID_ARGUMENT,
    StatusCode.ALREADY_EXISTS,
)


class RefusedError(PotluckError):
    """The coordinator said no, and asking again will not change that."""


class BusyError(UnreachableError):
    """The coordinator is there, and asks us to come back later."""


@dataclass
class Session:
    address: Address
    certificate: Certificate
    stub: Any
    stream: Any
    send: Callable[[ConnectRequest], None]
    metadata: tuple[tuple[str, str], ...] = ()

    async def read(self) -> ConnectReply | None:
        """None at the end of the stream."""
        try:
            reply = await self.stream.read()
        except grpc.aio.AioRpcError as error:
            raise self._explained(error) from None
        return reply if isinstance(reply, ConnectReply) else None

    def _explained(self, error: grpc.aio.AioRpcError) -> PotluckError:
        details = printable(error.details() or "")
        if error.code() in _FINAL:
            return RefusedError(details)
        if error.code() in (StatusCode.UNIMPLEMENTED, StatusCode.NOT_FOUND):
            return WrongServerError(f"the server at {self.address} does not take devices. Check the port.")
        if error.code() == StatusCode.RESOURCE_EXHAUSTED:
            return BusyError(details)
        # gRPC's own texts mean little to a volunteer.
        ours = any(key == protocol.REFUSAL for key, _ in error.trailing_metadata() or ())
        return UnreachableError(f"lost the connection to {self.address}{f': {details}' if ours else '.'}")


@contextlib.asynccontextmanager
async def open_session(
    address: Address,
    pin: bytes | None,
    key: Ed25519PrivateKey,
    hello: Callable[[], Hello],
    known: Certificate | None = None,
) -> AsyncIterator[Session]:
    """Checks the pin, answers the challenge, and leaves the coordinator's verdict to be read.

    A certificate that is `known` from an earlier session saves a handshake.
    """
    certificate = known or await in_daemon_thread(lambda: fetch_certificate(address, pin))
    channel = grpc.aio.secure_channel(
        f"dns:///{address}", grpc.ssl_channel_credentials(certificate.pem), _OPTIONS
    )
    requests: asyncio.Queue[ConnectRequest | None] = asyncio.Queue()

    async def outgoing() -> AsyncIterator[ConnectRequest]:
        while (request := await requests.get()) is not None:
            yield request

    try:
        stub = CoordinatorStub(channel)
        session = Session(address, certificate, stub, stub.Connect(outgoing()), requests.put_nowait)
        try:
            first = await asyncio.wait_for(session.read(), protocol.SILENCE_SECONDS)
        except asyncio.TimeoutError:
            first = None
        if first is None or not first.HasField("challenge"):
            raise UnreachableError(f"{address} accepts connections, but does not answer.")
        challenge = first.challenge
        if advice := protocol.mismatch(protocol.REVISION, challenge.protocol):
            raise RefusedError(advice)
        message = hello()
        message.protocol = protocol.REVISION
        message.public_key = key.public_key().public_bytes_raw()
        message.signature = key.sign(protocol.signed_text(challenge.nonce, certificate.pin))
        session.send(ConnectRequest(hello=message))
        yield session
    finally:
        requests.put_nowait(None)
        await channel.close(None)
