"""Secure sums in one process, with the real members and collector."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from potluck.secure.collector import Collector
from potluck.secure.member import STEPS, Member
from potluck.secure.vectors import Residues, form_of


class Exchange:
    def __init__(self, vectors, **rules):
        keys = [Ed25519PrivateKey.generate() for _ in vectors]
        self.names = [key.public_key().public_bytes_raw() for key in keys]
        self.members = {n: Member(key, v) for n, key, v in zip(self.names, keys, vectors, strict=True)}
        self.collector, self.answers = (
            Collector(form_of(vectors[0]), dict.fromkeys(self.names, 1), **rules),
            {},
        )

    def step(self, gone=()):
        """`gone` are places among the vectors."""
        for name, question in self.collector.questions().items():
            if self.names.index(name) not in gone:
                self.answers[name] = self.members[name].answer(question)
                self.collector.take(name, self.answers[name])

    def run(self, leaving=None):
        """`leaving` gives the first step that a member does not answer."""
        for step in range(len(STEPS)):
            self.step({place for place, first in (leaving or {}).items() if first <= step})
        return self.collector.finish(), sorted(map(self.names.index, self.collector.included))


def added(vectors):
    """With no masks."""
    total = Residues(form_of(vectors[0]), len(vectors))
    for vector in vectors:
        total.add(vector)
    return total.signed()
