"""The calls to one other peer."""

from __future__ import annotations

import math
import queue
import threading
import time
from concurrent.futures import Future
from typing import Any, Callable, NamedTuple, TypeVar

from potluck.codecs.replica import Replica
from potluck.errors import DivergedError, MalformedError, PotluckError
from potluck.gossip.local import LocalModel
from potluck.gossip.replica import blank_replica
from potluck.models.architecture import first_difference
from potluck.models.layout import Weights
from potluck.text import printable
from potluck.transport.address import Address
from potluck.transport.direct import Link
from potluck.transport.pinning import UnreachableError
from potluck.transport.secret import Secret
from protos.v1.gossip_pb2 import GreetReply, GreetRequest, PeerCard, PullRequest
from protos.v1.gossip_pb2_grpc import GossipStub

T = TypeVar("T")


class Pulled(NamedTuple):
    card: PeerCard
    # None if it is a newcomer that is far behind. They hold until the next pull from that peer.
    weights: Weights | None
    whole: bool
    size: int
    seconds: float


class Contact:
    """Calls run in turn on a thread of their own, so a peer that hangs holds up no other."""

    def __init__(self, name: str, address: Address, secret: Secret, local: LocalModel) -> None:
        self.name, self.address, self._local = name, address, local
        self._link = Link(secret, address, GossipStub, "gossip peer")
        self._replica: Replica | None = None
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()
        self._last: Future[Any] | None = None
        self._closed, self._lock = False, threading.Lock()
        # Not an executor's thread, which Python would wait for at exit.
        self._thread = threading.Thread(target=self._work, name=f"potluck-gossip-{name}", daemon=True)
        self._thread.start()

    @property
    def holds_replica(self) -> bool:
        return self._replica is not None

    @property
    def busy(self) -> bool:
        return bool(self._last and not self._last.done())

    def greet(self, card: PeerCard, listening: bool) -> Future[GreetReply]:
        return self._submit(lambda: self._greet(GreetRequest(card=card, listening=listening)))

    def pull(self, card: PeerCard, *, exact: bool = False, frozen: bool = False) -> Future[Pulled]:
        return self._submit(lambda: self._pull(card, exact, frozen))

    def close(self) -> None:
        self._link.close()
        with self._lock:
            self._closed = True
            self._calls.put(None)

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    def _submit(self, call: Callable[[], T]) -> Future[T]:
        result: Future[T] = Future()
        with self._lock:
            if self._closed:
                result.set_exception(UnreachableError(f"the link to {self.address} has been closed."))
            else:
                self._last = result
                self._calls.put((call, result))
        return result

    def _work(self) -> None:
        for call, result in iter(self._calls.get, None):
            try:
                result.set_result(call())
            except Exception as error:
                result.set_exception(error)

    def _greet(self, request: GreetRequest) -> GreetReply:
        with self._link.stub() as stub:
            reply: GreetReply = stub.Greet(request)
        if reply.card.name != self.name:
            raise PotluckError(
                f'the peer at {self.address} is called "{printable(reply.card.name, 100)}". '
                "Check the peers file."
            )
        if reply.card.architecture != self._local.architecture:
            difference = first_difference(self._local.description, reply.description)
            raise PotluckError(
                f"the peer at {self.address} has another model: {difference}. Give all the same one."
            )
        return reply

    def _pull(self, card: PeerCard, exact: bool, frozen: bool) -> Pulled:
        started, held, self._replica = time.monotonic(), None if exact or frozen else self._replica, None
        request = PullRequest(card=card, held=held.version if held else 0, frozen=frozen)
        with self._link.stub() as stub:
            replies = stub.Pull(request)
            head = next(replies, None)
            if head is None or (head.card.name, head.card.architecture) != (self.name, card.architecture):
                replies.cancel()
                self._greet(GreetRequest(card=card))  # which names the difference
                raise PotluckError(f"the peer at {self.address} has just changed its model.")
            chunks = [reply.chunk for reply in replies]
        if not frozen and head.card.frozen != card.frozen:
            raise PotluckError(
                f"the peer at {self.address} has other values in its frozen layers. Restart one of the two."
            )
        replica = held if held and head.base else blank_replica(self._local.layout, frozen)
        try:
            if math.isnan(head.card.loss) or not 0 <= head.card.clock < math.inf:
                raise DivergedError("its loss or its clock is NaN")
            if chunks:
                replica.apply(b"".join(chunks), head.version)
                self._local.check(replica.weights)
        except (DivergedError, MalformedError) as error:
            raise PotluckError(f"the model from {self.address} was not taken: {error}.") from None
        if chunks and not frozen:
            self._replica = replica
        weights, seconds = replica.weights if chunks else None, time.monotonic() - started
        return Pulled(head.card, weights, replica is not held, sum(map(len, chunks)), seconds)
