"""A device's side of one sum. It answers each step once, in order, and nothing after a refusal.

Its secrets and the shares that it holds are never written down. So after a restart it has none to give.
"""

from __future__ import annotations

import secrets
from typing import Callable, Mapping

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from potluck.errors import PotluckError
from potluck.job.quantities import FEWEST_MACHINES
from potluck.secure import shamir
from potluck.secure.cohort import LARGEST_COHORT, Cohort
from potluck.secure.keys import ID_BYTES, agreed_key, are_genuine, signed_keys
from potluck.secure.vectors import Form, Part, Residues, form_from_wire, form_of
from protos.v1.device_pb2 import SumBegin, SumKeys, SumQuestion, SumRoster, SumShares, SumSurvivors

STEPS = ("begin", "roster", "envelopes", "survivors")
_MOST_ZEROS = 1_000_000  # in place of scores that only others have


class RefusedSumError(PotluckError):
    """The coordinator has not kept to the protocol."""


class Member:
    def __init__(self, identity: Ed25519PrivateKey, vector: Mapping[str, Part]) -> None:
        self._identity, self._vector = identity, vector
        self._channel, self._mask, self._own = (secrets.token_bytes(shamir.SECRET_BYTES) for _ in range(3))
        self._due, self._id = list(STEPS), b""
        self._form: Form = {}
        self._cohort, self._place = Cohort(0), 0
        self._circle: dict[int, SumKeys] = {}
        self._ciphers: dict[int, ChaCha20Poly1305] = {}
        self._held: dict[
            int, bytes
        ] = {}  # for each peer, a share of its own seed, then one of its mask's key
        self.has_sent_values = False

    def answer(self, question: SumQuestion) -> bytes:
        due, self._due = self._due, []
        step = question.WhichOneof("step")
        if due[:1] != [step] or question.sum != (self._id or question.sum) or len(question.sum) != ID_BYTES:
            raise RefusedSumError("it asked for a step twice, or out of turn")
        self._id = question.sum
        steps: dict[str, Callable[..., bytes]] = dict(
            zip(STEPS, (self._give_keys, self._give_envelopes, self._give_values, self._give_shares))
        )
        answer = steps[due[0]](getattr(question, due[0]))
        self._due = due[1:]
        return answer

    @property
    def _keys(self) -> SumKeys:
        return signed_keys(self._identity, self._id, self._channel, self._mask)

    def _give_keys(self, begin: SumBegin) -> bytes:
        self._form = form_from_wire(begin.form)
        own = form_of(self._vector)
        lacking = sum(shape.length for name, shape in self._form.items() if name not in own)
        if lacking > _MOST_ZEROS or any(own.get(name, shape) != shape for name, shape in self._form.items()):
            raise RefusedSumError("it asked for values that this device does not have")
        return self._keys.SerializeToString()

    def _give_envelopes(self, roster: SumRoster) -> bytes:
        self._cohort, self._place = Cohort(roster.size), roster.place
        if not (FEWEST_MACHINES <= roster.size <= LARGEST_COHORT and roster.place < roster.size):
            raise RefusedSumError(f"a sum takes {FEWEST_MACHINES} machines or more")
        places = self._cohort.circle(roster.place)
        self._circle = dict(zip(places, roster.keys))
        if not len(places) == len(roster.keys) == len({keys.identity for keys in roster.keys}):
            raise RefusedSumError("it left a machine out of the roster, or named one twice")
        if self._circle[self._place] != self._keys or not all(are_genuine(k, self._id) for k in roster.keys):
            raise RefusedSumError("a key in its roster is not the one that its device signed")
        own, mask = (
            shamir.split(secret, places, self._cohort.threshold) for secret in (self._own, self._mask)
        )
        self._held[self._place], envelopes = own[self._place] + mask[self._place], SumShares()
        channel = X25519PrivateKey.from_private_bytes(self._channel)
        for peer in self._circle.keys() - {self._place}:
            cipher = ChaCha20Poly1305(agreed_key(channel, self._circle[peer].channel, self._id, "channel"))
            self._ciphers[peer] = cipher
            envelopes.by_place[peer] = cipher.encrypt(_nonce(self._place, peer), own[peer] + mask[peer], None)
        return envelopes.SerializeToString()

    def _give_values(self, envelopes: SumShares) -> bytes:
        for peer, envelope in envelopes.by_place.items():
            try:
                self._held[peer] = self._ciphers[peer].decrypt(_nonce(peer, self._place), envelope, None)
            except (KeyError, InvalidTag):
                raise RefusedSumError("a peer's shares were changed on the way") from None
        if len(self._held) < self._cohort.fewest:
            raise RefusedSumError("too few machines remain to hide this one among them")
        self.has_sent_values, masked = True, Residues(self._form, self._cohort.size)
        masked.add(self._vector)
        masked.add_mask(self._own, 1)
        key = X25519PrivateKey.from_private_bytes(self._mask)
        for peer in self._held.keys() - {self._place}:
            masked.add_mask(agreed_key(key, self._circle[peer].mask, self._id, "mask"), self._place - peer)
        return masked.packed()

    def _give_shares(self, survivors: SumSurvivors) -> bytes:
        present, dropped = set(survivors.present), set(survivors.dropped)
        if present & dropped:
            raise RefusedSumError("it asked for both kinds of share of one machine, which would unmask it")
        if present | dropped != self._held.keys() or self._place not in present:
            raise RefusedSumError("it named other machines than this one has masked with")
        if len(present) < self._cohort.fewest:
            raise RefusedSumError("too few machines remain to hide this one among them")
        own = {peer: self._held[peer][: shamir.SHARE_BYTES] for peer in present}
        mask = {peer: self._held[peer][shamir.SHARE_BYTES :] for peer in dropped}
        return SumShares(by_place={**own, **mask}).SerializeToString()


def _nonce(sender: int, receiver: int) -> bytes:
    """A pair shares one key, and each direction uses it once."""
    return sender.to_bytes(6, "little") + receiver.to_bytes(6, "little")
