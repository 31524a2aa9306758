"""What a peer shows to the others."""

from __future__ import annotations

import threading
import time
from typing import Iterator, NamedTuple

import grpc

from potluck.codecs.replica import Replica
from potluck.errors import DivergedError, PotluckError
from potluck.gossip.interpolation import far_behind
from potluck.gossip.local import LocalModel, Snapshot
from potluck.gossip.members import Members
from potluck.gossip.replica import blank_replica, next_delta
from potluck.transport.direct import chunked, refuse
from protos.v1.gossip_pb2 import GreetReply, GreetRequest, PeerCard, PullReply, PullRequest
from protos.v1.gossip_pb2_grpc import GossipServicer

_REPLICA_SECONDS = 600.0  # each is as large as the model, so that of a peer which has left must go


class Published(NamedTuple):
    card: PeerCard
    snapshot: Snapshot


class Service(GossipServicer):
    def __init__(self, local: LocalModel, members: Members, compression: str, first: Published) -> None:
        self._local, self._members, self._compression = local, members, compression
        self.published = first  # the training thread replaces it whole
        # Until it has met a peer that is not far ahead, or has taken the weights of one that is.
        self.newcomer = True
        self._replicas: dict[str, tuple[float, Replica]] = {}
        self._lock = threading.Lock()

    def met(self, card: PeerCard) -> None:
        if not far_behind(self.published.card.clock, card.clock):
            self.newcomer = False

    def Greet(self, request: GreetRequest, context: grpc.ServicerContext) -> GreetReply:
        reply = GreetReply(card=self._card(), known=request.card.name in self._members)
        if request.card.architecture != self._local.architecture:
            reply.description.update(self._local.description)
            self._members.refused(request.card.name)
        elif request.listening:
            self._members.greeted(request.card)
            self.met(request.card)
        return reply

    def Pull(self, request: PullRequest, context: grpc.ServicerContext) -> Iterator[PullReply]:
        (card, snapshot), caller = self.published, request.card
        alike = caller.architecture == card.architecture and (request.frozen or caller.frozen == card.frozen)
        if alike:
            self._members.heard(caller)
            self.met(caller)
        if self.newcomer or not alike:
            yield PullReply(card=card)
            return
        replica, weights = self._replica_for(request), snapshot.weights()
        base, weights = replica.version, {**weights, **self._local.frozen()} if request.frozen else weights
        try:
            delta = next_delta(replica, weights, self._compression)
        except DivergedError as error:
            refuse(context, PotluckError(f"it has diverged ({error}), so its model is not taken."))
        if self._compression != "none" and not request.frozen:
            with self._lock:
                self._replicas[caller.name] = time.monotonic(), replica
        yield PullReply(card=card, version=replica.version, base=base)
        for chunk in chunked([delta]):
            yield PullReply(chunk=chunk)

    def _card(self) -> PeerCard:
        """With those who have come since the last batch."""
        card = PeerCard()
        card.CopyFrom(self.published.card)
        card.members.update(self._members.addresses())
        return card

    def _replica_for(self, request: PullRequest) -> Replica:
        """The caller's, if both still have the same one. It is out of everyone else's reach meanwhile."""
        with self._lock:
            _, replica = self._replicas.pop(request.card.name, (0.0, None))
            since = time.monotonic() - _REPLICA_SECONDS
            self._replicas = {name: kept for name, kept in self._replicas.items() if kept[0] > since}
        if replica and replica.version == request.held:
            return replica
        return blank_replica(self._local.layout, request.frozen)
