"""Shamir's secret sharing of 32 bytes, which `cryptography` lacks."""

from __future__ import annotations

import secrets
from typing import Iterable, Mapping

from potluck.errors import MalformedError

SECRET_BYTES, SHARE_BYTES = 32, 33
_PRIME = 2**256 + 297  # the first above every secret


def split(secret: bytes, holders: Iterable[int], threshold: int) -> dict[int, bytes]:
    """Holders are numbered from 0. Any `threshold` of them can join it, and fewer learn nothing."""
    coefficients = [*(secrets.randbelow(_PRIME) for _ in range(threshold - 1)), int.from_bytes(secret, "big")]

    def share(holder: int) -> bytes:
        value = 0
        for coefficient in coefficients:
            value = value * (holder + 1) + coefficient
        return (value % _PRIME).to_bytes(SHARE_BYTES, "big")

    return {holder: share(holder) for holder in holders}


def join(shares: Mapping[int, bytes]) -> bytes:
    total = 0
    for holder, share in shares.items():
        above = below = 1
        for other in shares.keys() - {holder}:
            above, below = above * (other + 1), below * (other - holder)
        total += int.from_bytes(share, "big") * above * pow(below, -1, _PRIME)
    if (secret := total % _PRIME) >> 8 * SECRET_BYTES:
        raise MalformedError("the shares are of no one secret")
    return secret.to_bytes(SECRET_BYTES, "big")
