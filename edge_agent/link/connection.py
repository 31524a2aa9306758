"""Keeps the device connected, through restarts of either side and cuts between them."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import logging
import random
import time
from typing import Awaitable, Callable, Protocol, TypeVar

import grpc
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from grpc import StatusCode

from edge_agent.link.backoff import delays
from edge_agent.link.session import BusyError, Session, open_session
from potluck.errors import PassingError, PotluckError
from potluck.text import printable
from potluck.transport import protocol
from potluck.transport.address import Address
from potluck.transport.pinning import Certificate, UnreachableError, WrongServerError
from protos.v1.device_pb2 import ConnectReply, ConnectRequest, Description, Failure, Goodbye, Heartbeat, Hello

log = logging.getLogger(__name__)

T = TypeVar("T")


class AssignmentEndedError(Exception):
    """The coordinator no longer wants this work."""


class GoneError(PassingError):
    """The coordinator no longer keeps that blob."""


class Listener(Protocol):
    def hello(self) -> Hello: ...
    def heartbeat(self) -> Heartbeat: ...
    def on_known(self, pin: bytes) -> None: ...
    def on_reply(self, reply: ConnectReply) -> None: ...


class Connection:
    def __init__(
        self, address: Address, pin: bytes | None, key: Ed25519PrivateKey, listener: Listener
    ) -> None:
        self._address, self._pin, self._key, self._listener = address, pin, key, listener
        self._session: Session | None = None  # from the Welcome on
        self._online = asyncio.Event()
        self._unsent: list[Failure] = []
        self._answered = False
        self._certificate: Certificate | None = None
        self._heard_at, self._pace = 0.0, protocol.HEARTBEAT_SECONDS
        self._quickened: asyncio.Future[None] | None = None
        # Why the device is not online; empty if it is.
        self.trouble = f"connecting to {address}"

    async def run(self, first_patience: float | None) -> None:
        """Gives up after `first_patience` seconds only if the coordinator has never answered."""
        started, waits, ever_answered = time.monotonic(), delays(), False
        while True:
            self._answered = False
            try:
                await self._attend()
            except (UnreachableError, WrongServerError) as error:
                if not (self._answered or isinstance(error, BusyError)):
                    self._certificate = None  # the key may have a new one
                if self._answered:
                    waits, ever_answered = delays(), True
                    if self._pace > protocol.HEARTBEAT_SECONDS:  # a large fleet must not return all at once
                        waits = (random.uniform(0, 2 * self._pace) for _ in itertools.count())
                out_of_patience = first_patience is not None and time.monotonic() - started >= first_patience
                # Later on, a stranger at the address is more likely a hotel's portal than a mistake.
                if not ever_answered and (out_of_patience or isinstance(error, WrongServerError)):
                    raise
                if str(error) != self.trouble:
                    log.warning("%s Trying again.", error)
                self.trouble = str(error)
                if isinstance(error, BusyError):
                    first_patience = None
            await asyncio.sleep(next(waits))

    def heard(self) -> None:
        self._heard_at = time.monotonic()

    def report(self, failure: Failure) -> None:
        if self._session:
            self._session.send(ConnectRequest(failure=failure))
        else:
            self._unsent.append(failure)

    def answer(self, description: Description) -> None:
        """A question ends with its connection, so the answer is not kept for the next one."""
        if self._session:
            self._session.send(ConnectRequest(description=description))

    def beat(self) -> None:
        """A heartbeat out of turn, for news that should not wait."""
        if self._session:
            self._session.send(ConnectRequest(heartbeat=self._listener.heartbeat()))

    async def call(self, request: Callable[[Session], Awaitable[T]], on_trouble: Callable[[str], None]) -> T:
        """Repeats `request` until it gets through, on whichever connection is open by then."""
        waits = delays()
        while True:
            await self._online.wait()
            if self._session is None:
                continue
            # gRPC cancels the calls of a channel that closes. In a task of its own, that can be
            # told apart from our being cancelled.
            attempt = asyncio.ensure_future(request(self._session))
            try:
                await asyncio.wait([attempt])
            finally:
                attempt.cancel()
            error = None if attempt.cancelled() else attempt.exception()
            if isinstance(error, grpc.aio.AioRpcError):
                details = printable(error.details() or "")
                if error.code() == StatusCode.FAILED_PRECONDITION:
                    raise AssignmentEndedError
                if error.code() == StatusCode.NOT_FOUND:
                    raise GoneError(details)
                if error.code() in (
                    StatusCode.INVALID_ARGUMENT,
                    StatusCode.UNIMPLEMENTED,
                    StatusCode.DATA_LOSS,
                ):
                    raise PassingError(details)
                if error.code() == StatusCode.RESOURCE_EXHAUSTED:
                    on_trouble(details)
            elif not attempt.cancelled() and not isinstance(error, grpc.aio.UsageError):
                return attempt.result()
            await asyncio.sleep(next(waits))

    async def _attend(self) -> None:
        async with open_session(
            self._address, self._pin, self._key, self._listener.hello, self._certificate
        ) as session:
            self.heard()
            self._certificate, self._pace = session.certificate, protocol.HEARTBEAT_SECONDS
            listening = asyncio.ensure_future(self._listen(session))
            try:
                while not listening.done():
                    self._quickened = asyncio.get_running_loop().create_future()
                    events = listening, self._quickened
                    if not (
                        await asyncio.wait(events, timeout=self._pace, return_when=asyncio.FIRST_COMPLETED)
                    )[0]:
                        if time.monotonic() - self._heard_at > protocol.SILENT_BEATS * self._pace:
                            raise UnreachableError(f"{self._address} has gone silent.")
                        session.send(ConnectRequest(heartbeat=self._listener.heartbeat()))
                listening.result()
                raise UnreachableError(f"lost the connection to {self._address}.")
            except asyncio.CancelledError:
                session.send(ConnectRequest(goodbye=Goodbye()))
                with contextlib.suppress(PotluckError, asyncio.TimeoutError):
                    await asyncio.wait_for(listening, 1)
                raise
            finally:
                listening.cancel()
                self._online.clear()
                self._session = None

    def _set_pace(self, seconds: float) -> None:
        before, self._pace = (
            self._pace,
            min(max(protocol.HEARTBEAT_SECONDS, seconds), protocol.SLOWEST_HEARTBEAT),
        )
        if self._pace < before and self._quickened and not self._quickened.done():
            self._quickened.set_result(None)

    async def _listen(self, session: Session) -> None:
        while (reply := await session.read()) is not None:
            self.heard()
            if reply.heartbeat_seconds:
                self._set_pace(reply.heartbeat_seconds)
            if not self._answered:
                self._answered, self._pin = True, session.certificate.pin
                self._listener.on_known(session.certificate.pin)
            if reply.HasField("pending"):
                code = protocol.pairing_code(
                    session.certificate.pin, self._key.public_key().public_bytes_raw()
                )
                self.trouble = f"waiting for approval. Tell the owner this code: {code}"
                log.info("%s", self.trouble)
            elif reply.HasField("welcome"):
                session.metadata = ((protocol.CREDENTIAL, reply.welcome.credential),)
                self._session, self.trouble = session, ""
                log.info("online at %s", self._address)
                while self._unsent:
                    self.report(self._unsent.pop())
                self._online.set()
                self.beat()
            self._listener.on_reply(reply)
