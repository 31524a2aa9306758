"""How peers end on one model: the mean of their last ones."""

from __future__ import annotations

import logging
import math
import time
from typing import Callable, Collection, Iterable

from potluck.data.names import listed
from potluck.errors import PotluckError
from potluck.gossip.contact import Contact
from potluck.gossip.joining import greet
from potluck.gossip.service import Published
from potluck.models.layout import Weights
from potluck.transport.pinning import UnreachableError
from protos.v1.gossip_pb2 import GreetReply, PeerCard

log = logging.getLogger(__name__)

_POLL_SECONDS, _LAST_CHANCE_SECONDS = 0.1, 2.0
_LEFT_OUT = "%s is left out of the last mean: %s"


def await_stage(
    contacts: Iterable[Contact],
    card: PeerCard,
    waits_for: Callable[[PeerCard], bool],
    deadline: float | None,
    expected: Collection[str] = (),
) -> list[Contact]:
    """Gives those that need no more waiting for.

    One that cannot be reached has left. If it was `expected`, it is first tried for a moment longer.
    """
    ready: list[Contact] = []
    waiting, said = list(contacts), False
    chance_until = dict.fromkeys(expected, math.inf)
    while True:
        answers = greet(
            waiting, card, False, deadline and max(deadline - time.monotonic(), _LAST_CHANCE_SECONDS)
        )
        waiting, now = [], time.monotonic()
        for contact, answer in answers.items():
            name = contact.name
            if isinstance(answer, GreetReply):
                (waiting if waits_for(answer.card) else ready).append(contact)
                if expected:
                    chance_until[name] = math.inf
            elif name in chance_until:
                chance_until[name] = min(chance_until[name], now + _LAST_CHANCE_SECONDS)
                if now < chance_until[name]:
                    waiting.append(contact)
                else:
                    log.warning(_LEFT_OUT, name, answer)
        if not waiting or (deadline is not None and now >= deadline):
            return ready
        if not said and card.stage == PeerCard.STAGE_FINISHED:
            log.info("waiting for %s to finish", listed([contact.name for contact in waiting]))
        said = True
        time.sleep(_POLL_SECONDS)


def mean_of(own: Published, finished: Iterable[Contact]) -> tuple[Weights, list[str]]:
    """With the names that count in it. In their order, so that every peer gets the same bits."""
    contacts = {contact.name: contact for contact in finished}
    total: Weights = {}
    counted = []
    for name in sorted([own.card.name, *contacts]):
        try:
            weights = _last(contacts[name], own.card) if name in contacts else own.snapshot.weights()
        except PotluckError as error:
            log.warning(_LEFT_OUT, name, error)
            continue
        counted.append(name)
        for key, tensor in weights.items():
            if key not in total:  # whole numbers are the first peer's
                total[key] = tensor.clone()
            elif tensor.is_floating_point():
                total[key] += tensor
    return {key: t / len(counted) if t.is_floating_point() else t for key, t in total.items()}, counted


def _last(contact: Contact, card: PeerCard) -> Weights:
    try:
        pulled = contact.pull(card, exact=True).result()
    except UnreachableError:  # once more, since peers that count different ones end on different models
        pulled = contact.pull(card, exact=True).result()
    if pulled.weights is None or pulled.card.stage == PeerCard.STAGE_TRAINING:
        raise PotluckError("it has only just started.")
    return pulled.weights
