"""The coordinator's side of one sum: the questions of each step, from the answers to the one before."""

from __future__ import annotations

import random
import secrets
from collections import defaultdict
from typing import Collection, Mapping, TypeVar

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from google.protobuf.message import DecodeError, Message

from potluck.errors import MalformedError, PotluckError
from potluck.job.quantities import FEWEST_MACHINES
from potluck.secure import shamir
from potluck.secure.cohort import Cohort
from potluck.secure.keys import ID_BYTES, agreed_key, are_genuine, public_key
from potluck.secure.vectors import Form, Residues, Vector, form_to_wire
from protos.v1.device_pb2 import SumBegin, SumKeys, SumQuestion, SumRoster, SumShares, SumSurvivors

_Wire = TypeVar("_Wire", bound=Message)
_ENVELOPE_BYTES = 2 * shamir.SHARE_BYTES + 16
_KEYS_BYTES, _FRAMING_BYTES = 256, 16


class TooFewError(PotluckError):
    """The sum is given up, and nothing of it can be unmasked."""


class Collector:
    """Members go by their public keys. For each step: `questions`, then `take` for each answer."""

    def __init__(
        self,
        form: Form,
        subjects: Mapping[bytes, int],
        template: str = "",
        scorers: Collection[bytes] = (),
        fewest: int = FEWEST_MACHINES,
    ) -> None:
        """If there are `scorers`, only they have some of the parts, so enough of them must remain too."""
        self._scorers, self._fewest = scorers, fewest
        self.id, self._form, self._subjects, self._template = (
            secrets.token_bytes(ID_BYTES),
            form,
            subjects,
            template,
        )
        self._step, self._asked = -1, set(subjects)
        self._keys: dict[bytes, SumKeys] = {}
        self._members: list[bytes] = []  # by place
        self._places: dict[bytes, int] = {}
        self._envelopes: dict[int, SumShares] = {}
        self._total = Residues({}, 1)
        self._present: set[int] = set()
        self._shares: defaultdict[int, dict[int, bytes]] = defaultdict(dict)
        self._unknown: set[int] = set()  # whose secret has too few shares so far

    @property
    def cohort(self) -> Cohort:
        return Cohort(len(self._members))

    @property
    def included(self) -> list[bytes]:
        return [self._members[place] for place in sorted(self._present)]

    @property
    def largest_answer(self) -> int:
        if self._step == 2:
            return Residues.packed_size(self._form, self.cohort.size)
        return _KEYS_BYTES + self.cohort.circle_size * (_ENVELOPE_BYTES + _FRAMING_BYTES)

    @property
    def has_all_it_needs(self) -> bool:
        return not self._asked or (self._step == 3 and not self._unknown)

    def questions(self) -> dict[bytes, SumQuestion]:
        """Those who have not answered the last step have dropped out."""
        self._step += 1
        questions = (self._begin, self._rosters, self._deliveries, self._survivors)[self._step]()
        self._asked = set(questions)
        return questions

    def take(self, member: bytes, answer: bytes) -> None:
        """A malformed answer changes nothing, but its member is out."""
        self._asked.remove(member)
        if self._step == 0:
            keys = _parsed(SumKeys(), answer)
            if keys.identity != member or not are_genuine(keys, self.id):
                raise MalformedError("its keys are not signed by it")
            keys.DiscardUnknownFields()
            self._keys[member] = keys
        elif self._step == 1:
            place = self._places[member]
            peers = set(self.cohort.circle(place)) - {place}
            self._envelopes[place] = _one_for_each(answer, peers, _ENVELOPE_BYTES)
        elif self._step == 2:
            self._total.add_packed(answer)
            self._present.add(self._places[member])
        else:
            holder = self._places[member]
            shares = _one_for_each(answer, self._masking_with(holder), shamir.SHARE_BYTES)
            for place in self._unknown.intersection(shares.by_place):
                self._shares[place][holder] = shares.by_place[place]
                if len(self._shares[place]) == self.cohort.threshold:
                    self._unknown.remove(place)

    def finish(self) -> Vector:
        if self._unknown:
            raise TooFewError("too few machines remained to take the masks off")
        for place, shares in self._shares.items():
            secret = shamir.join(shares)
            if place in self._present:
                self._total.add_mask(secret, -1)
                continue
            if public_key(secret) != self._keys[self._members[place]].mask:
                raise MalformedError("the shares of a machine that dropped out do not give its key")
            key = X25519PrivateKey.from_private_bytes(secret)
            for peer in self._present.intersection(self.cohort.circle(place)):
                theirs = self._keys[self._members[peer]].mask
                self._total.add_mask(agreed_key(key, theirs, self.id, "mask"), place - peer)
        return self._total.signed()

    def _begin(self) -> dict[bytes, SumQuestion]:
        _require(len(self._subjects), self._fewest)
        form = form_to_wire(self._form)
        return {
            member: SumQuestion(
                sum=self.id, begin=SumBegin(subject=subject, form=form, template=self._template)
            )
            for member, subject in self._subjects.items()
        }

    def _rosters(self) -> dict[bytes, SumQuestion]:
        _require(len(self._keys), self._fewest)
        self._members = random.SystemRandom().sample(list(self._keys), len(self._keys))
        self._places = {member: place for place, member in enumerate(self._members)}
        cohort, keys = self.cohort, [self._keys[member] for member in self._members]
        return {
            member: SumQuestion(
                sum=self.id,
                roster=SumRoster(size=cohort.size, place=place, keys=[keys[p] for p in cohort.circle(place)]),
            )
            for member, place in self._places.items()
        }

    def _deliveries(self) -> dict[bytes, SumQuestion]:
        self._require_in_each_circle(set(self._envelopes))
        self._total, questions = Residues(self._form, self.cohort.size), {}
        for place in self._envelopes:
            theirs = {
                peer: self._envelopes[peer].by_place[place] for peer in self._masking_with(place) - {place}
            }
            questions[self._members[place]] = SumQuestion(sum=self.id, envelopes=SumShares(by_place=theirs))
        return questions

    def _survivors(self) -> dict[bytes, SumQuestion]:
        self._require_in_each_circle(self._present)
        if self._scorers:
            _require(len(set(self._scorers).intersection(self.included)), FEWEST_MACHINES)
        self._unknown, questions = set(self._envelopes), {}
        for place in self._present:
            peers = self._masking_with(place)
            survivors = SumSurvivors(
                present=sorted(peers & self._present), dropped=sorted(peers - self._present)
            )
            questions[self._members[place]] = SumQuestion(sum=self.id, survivors=survivors)
        return questions

    def _masking_with(self, place: int) -> set[int]:
        return {peer for peer in self.cohort.circle(place) if peer in self._envelopes}

    def _require_in_each_circle(self, remaining: set[int]) -> None:
        _require(len(remaining), self._fewest)
        circles = (len(remaining.intersection(self.cohort.circle(place))) for place in self._envelopes)
        _require(min(circles, default=0), self.cohort.fewest)


def _require(remaining: int, fewest: int) -> None:
    if remaining < fewest:
        raise TooFewError(f"it takes {fewest} machines to hide each other, and {remaining} remained")


def _parsed(wire: _Wire, answer: bytes) -> _Wire:
    try:
        wire.ParseFromString(answer)
    except DecodeError:
        raise MalformedError("its answer is damaged") from None
    return wire


def _one_for_each(answer: bytes, places: set[int], size: int) -> SumShares:
    shares = _parsed(SumShares(), answer)
    if set(shares.by_place) != places or any(len(share) != size for share in shares.by_place.values()):
        raise MalformedError("its shares are not those that were asked for")
    return shares
