"""One member of a group that averages its models in pairs."""

from __future__ import annotations

import atexit
import concurrent.futures
import functools
import logging
import math
import os
import random
import time
from typing import Any, Iterable, Mapping, SupportsFloat, TypeVar

from torch import Tensor, nn

from potluck import units
from potluck.errors import DivergedError, PotluckError
from potluck.gossip.config import Config, read_config
from potluck.gossip.contact import Contact, Pulled
from potluck.gossip.finishing import await_stage, mean_of
from potluck.gossip.interpolation import Standing, factor, far_behind
from potluck.gossip.joining import find_start, greet
from potluck.gossip.local import LocalModel, Snapshot
from potluck.gossip.members import Members
from potluck.gossip.service import Published, Service
from potluck.transport.direct import Listener
from protos.v1.gossip_pb2 import GreetReply, JobProgress, PeerCard
from protos.v1.gossip_pb2_grpc import add_GossipServicer_to_server

log = logging.getLogger(__name__)

Self = TypeVar("Self", bound="Peer")
_GREETING_SECONDS = 2.0  # at least, since a handshake needs more than a short timeout_ms allows
_LOOKING_SECONDS, _STARTING_SECONDS, _LINGERING_SECONDS = 0.5, 5.0, 600.0


class Peer:
    def __init__(
        self,
        model: nn.Module,
        name: str,
        config: Config,
        *,
        meaning: Mapping[str, str] | None = None,
        clock: float = 0.0,
        progress: JobProgress | None = None,
    ) -> None:
        node = config.node(name)
        self.name, self.clock, self.progress = node.name, clock, progress
        self.exchanges = self.bytes_pulled = 0
        self._config, self._loss, self._chance = config, math.inf, random.Random()
        secret = config.key
        self._local = local = LocalModel(model, meaning or {})
        self._members = Members(config, node, lambda name, address: Contact(name, address, secret, local))
        self._pulls: dict[str, concurrent.futures.Future[Pulled]] = {}
        self._awaited: tuple[str, float] | None = None
        self._sent: Snapshot | None = None  # the model at `update_send`, until it is averaged
        self._greeting_seconds = max(config.timeout_ms / 1000, _GREETING_SECONDS)
        self._listener: Listener | None = None
        try:
            # Before it listens, so that nobody takes its own first weights, and no two take each other's.
            if start := find_start(self._members, self._card(), self._greeting_seconds):
                self._start_from(start)
            self._service = Service(local, self._members, config.compression, self._now())
            add = functools.partial(add_GossipServicer_to_server, self._service)
            advice = f'Is "{name}" running already? Behind a port forward, give the node `listen`.'
            self._listener = Listener(secret, node.listening, add, advice)
            self._announce(starting=True)
        except BaseException:
            self.close()
            raise
        atexit.register(self.close)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    @property
    def scores(self) -> dict[str, float]:
        """Every other peer that is known, with the weight of its chance to be picked."""
        return self._members.scores()

    def wait_for_peers(self, count: int | None = None, timeout: float | None = None) -> bool:
        """Waits until `count` others are up, by default as many as the file lists. Says whether they are."""
        self._check_open()
        wanted, said = len(self._config.nodes) - 1 if count is None else count, None
        since = time.monotonic()
        deadline = math.inf if timeout is None else since + timeout
        while (missing := wanted - len(self.others())) > 0 and time.monotonic() < deadline:
            if missing != said:
                limit = "" if timeout is None else f", for up to {units.format_duration(timeout)}"
                log.info("waiting for %s%s", units.count(missing, "more peer"), limit)
            said = missing
            time.sleep(_LOOKING_SECONDS)
            self._announce(starting=time.monotonic() - since < _STARTING_SECONDS)
        return missing <= 0

    def update_send(self, loss: SupportsFloat) -> None:
        """Before a batch, with the last loss: offers the model, and starts a pull."""
        self._check_open()
        self._loss, self.clock = _number(loss), self.clock + 1
        self._service.published = published = self._now()
        self._sent = published.snapshot
        if self._chance.random() < self._config.fetch_probability and (
            picked := self._members.pick(self._pulls)
        ):
            contact, patience = picked
            self._pulls[contact.name] = contact.pull(published.card)
            self._awaited = (contact.name, patience) if patience else None

    def update_wait(self, loss: SupportsFloat) -> bool:
        """After the batch, with its loss: averages with what has come, and says whether anything has.

        It waits for `timeout_ms` at most. An exchange that takes longer goes on, and counts at a later call.
        """
        self._check_open()
        self._loss, awaited, self._awaited = _number(loss), self._awaited, None
        if awaited and not concurrent.futures.wait([self._pulls[awaited[0]]], awaited[1]).done:
            self._members.late(awaited[0])
        before, arrived = self.exchanges, []
        for name in [name for name, pull in self._pulls.items() if pull.done()]:
            pull = self._pulls.pop(name)
            if error := pull.exception():
                self._members.failed(name, error)
            else:
                self._members.answered(pull.result())
                arrived.append(pull.result())
        if any(pulled.weights is not None for pulled in arrived):
            # If the optimiser has stepped already, averaging would take a part of that step away.
            step, self._sent = self._local.step_since(self._sent) if self._sent else {}, None
            self._local.add(step, 1 - math.prod(1 - self._average(pulled) for pulled in arrived))
        self.bytes_pulled += sum(pulled.size for pulled in arrived)
        return self.exchanges > before

    def finish(self, timeout: float | None = None) -> list[str]:
        """Waits until the others finish too, sets the model to the mean of all their last ones, and closes.

        Gives the names that count in the mean. Those still training after `timeout` seconds do not.
        """
        self._check_open()
        try:
            last = self._now(PeerCard.STAGE_FINISHED)
            try:
                self._local.check(last.snapshot.weights())
            except DivergedError as error:
                raise DivergedError(
                    f"this peer's model has diverged: {error}. Lower the learning rate."
                ) from None
            self._service.published, deadline = last, None if timeout is None else time.monotonic() + timeout
            finished = await_stage(
                self._members.contacts(),
                last.card,
                lambda card: card.stage == PeerCard.STAGE_TRAINING,
                deadline,
                expected=self.others(),
            )
            mean, names = mean_of(last, finished)
            self._check_open()  # if another thread has closed it, every other peer seemed gone
            self._local.take(mean)
            # The others may still be pulling the last weights.
            self._service.published = done = last._replace(card=self._card(PeerCard.STAGE_DONE))
            deadline = time.monotonic() + (_LINGERING_SECONDS if timeout is None else timeout)
            await_stage(finished, done.card, lambda card: card.stage == PeerCard.STAGE_FINISHED, deadline)
            return names
        finally:
            self.close()

    def close(self) -> None:
        """Leaves the group, and frees the port."""
        atexit.unregister(self.close)
        listener, self._listener = self._listener, None
        if listener:
            listener.close()
        self._members.close()

    def others(self) -> list[str]:
        """Those that are up."""
        return list(self._members.up())

    def advance(self, share: float) -> None:
        assert self.progress
        self.progress.share += share

    def shared_progress(self) -> float:
        """Steps count alike, so that neither a slow peer nor one with little data sets a job's length."""
        return _mean([self.progress, *self._members.up().values()])

    def _announce(self, starting: bool) -> None:
        contacts = [contact for contact in self._members.contacts() if not contact.busy]
        for contact, answer in greet(contacts, self._card(), True, self._greeting_seconds).items():
            if isinstance(answer, GreetReply):
                self._members.greeted(answer.card)
                self._service.met(answer.card)
            else:
                self._members.failed(contact.name, answer, starting)

    def _average(self, pulled: Pulled) -> float:
        """Gives the share of the other's model that was taken."""
        if pulled.weights is None:
            return 0.0
        share = 1.0
        if self._service.newcomer and far_behind(self.clock, pulled.card.clock):
            self._start_from(pulled)
            self._service.published = self._now()
        else:
            theirs = Standing(pulled.card.clock, pulled.card.loss)
            share = factor(self._config, Standing(self.clock, self._loss), theirs)
            self._local.mix(pulled.weights, share)
            self.clock += share * (theirs.clock - self.clock)
        self._service.newcomer, self.exchanges = False, self.exchanges + 1
        return share

    def _start_from(self, pulled: Pulled) -> None:
        if pulled.weights is not None:
            self._local.take(pulled.weights)
            # Not a fresh hash, since frozen layers may drift, as an EMA's do.
            self._local.frozen_hash = pulled.card.frozen
            self._members.answered(pulled)
            self.clock = pulled.card.clock
            if self.progress is not None:
                self.progress.share = _mean(self._members.up().values())
            log.info("starting from the weights of %s", pulled.card.name)

    def _now(self, stage: PeerCard.Stage = PeerCard.STAGE_TRAINING) -> Published:
        return Published(self._card(stage), self._local.snapshot())

    def _card(self, stage: PeerCard.Stage = PeerCard.STAGE_TRAINING) -> PeerCard:
        return PeerCard(
            name=self.name,
            members=self._members.addresses(),
            architecture=self._local.architecture,
            frozen=self._local.frozen_hash,
            clock=self.clock,
            loss=self._loss,
            progress=self.progress,
            stage=stage,
        )

    def _check_open(self) -> None:
        if self._listener is None:
            raise PotluckError("this peer has finished or been closed. Make a new one.")


class GossipPeer(Peer):
    """Averages `model` with those of the other nodes in `config_file`, in which it is called `name`.

    If one of them has trained already, `model` starts from its weights. To go on from a checkpoint
    instead, give the `clock` that it was saved at.
    """

    def __init__(
        self, model: nn.Module, name: str, config_file: str | os.PathLike[str], *, clock: float = 0.0
    ) -> None:
        if not (isinstance(clock, (int, float)) and 0 <= clock < math.inf):
            raise PotluckError(f"clock cannot be {clock!r}. Give a number of steps, from 0 up.")
        super().__init__(model, name, read_config(config_file), clock=clock)


def _mean(reports: Iterable[JobProgress | None]) -> float:
    sound = [report for report in reports if report and report.weight > 0 and math.isfinite(report.share)]
    return sum(report.share * report.weight for report in sound) / (
        sum(report.weight for report in sound) or 1
    )


def _number(loss: Any) -> float:
    try:
        return float(loss.detach() if isinstance(loss, Tensor) else loss)
    except (TypeError, ValueError, RuntimeError):
        raise PotluckError(
            'the loss must be one number. Before the first batch, give float("inf").'
        ) from None
