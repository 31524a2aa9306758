"""Invites and owner tokens: a secret, with the pin of the only server that may be told it."""

from __future__ import annotations

import base64
import binascii
import hashlib
import secrets
from dataclasses import dataclass, field
from typing import Literal

from potluck.errors import PotluckError

Kind = Literal["invite", "owner"]
_VERSION = "1"
_PIN, _SECRET, _CHECK = 32, 16, 2
_NAMES = {"invite": "an invite", "owner": "an owner's token"}


@dataclass(frozen=True)
class Token:
    kind: Kind
    pin: bytes
    secret: bytes = field(repr=False)

    @classmethod
    def new(cls, kind: Kind, pin: bytes) -> Token:
        return cls(kind, pin, secrets.token_bytes(_SECRET))

    def reveal(self) -> str:
        # Base 32 survives chat programs, shells and a change of letter case.
        body = self.pin + self.secret
        return f"{self.kind}{_VERSION}-{base64.b32encode(body + _checksum(body)).decode().lower()}"

    @classmethod
    def parse(cls, kind: Kind, text: str) -> Token:
        """The error never quotes the text, which may be most of a secret."""
        prefix, _, encoded = "".join(text.lower().split()).partition("-")
        if prefix != kind + _VERSION:
            if prefix.startswith(kind) and prefix[len(kind) :].isdigit():
                raise PotluckError(f"that is {_NAMES[kind]} from a newer Potluck. Upgrade this one.")
            raise PotluckError(
                f'that is not {_NAMES[kind]}: one starts with "{kind}{_VERSION}-". Copy it again.'
            )
        try:
            content = base64.b32decode(encoded.upper())
        except (binascii.Error, ValueError):
            content = b""
        body = content[:-_CHECK]
        if len(body) != _PIN + _SECRET or content[-_CHECK:] != _checksum(body):
            raise PotluckError(
                f"that is {_NAMES[kind]} that was cut short or mistyped. Copy all of it again."
            )
        return cls(kind, body[:_PIN], body[_PIN:])


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()[:_CHECK]
