"""The keys of one sum. Each is drawn for it, and bound to its id."""

from __future__ import annotations

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from protos.v1.device_pb2 import SumKeys

ID_BYTES = 16


def public_key(secret: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def signed_keys(identity: Ed25519PrivateKey, sum_id: bytes, channel: bytes, mask: bytes) -> SumKeys:
    """Of those two secrets."""
    keys = SumKeys(
        identity=identity.public_key().public_bytes_raw(), channel=public_key(channel), mask=public_key(mask)
    )
    keys.signature = identity.sign(_signed_text(sum_id, keys))
    return keys


def are_genuine(keys: SumKeys, sum_id: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(keys.identity).verify(keys.signature, _signed_text(sum_id, keys))
        for key in (keys.channel, keys.mask):  # a point of low order would make the agreed key known to all
            _PROBE.exchange(X25519PublicKey.from_public_bytes(key))
    except (InvalidSignature, ValueError):
        return False
    return True


def agreed_key(own: X25519PrivateKey, other: bytes, sum_id: bytes, purpose: str) -> bytes:
    shared = own.exchange(X25519PublicKey.from_public_bytes(other))
    return HKDF(hashes.SHA256(), 32, sum_id, f"potluck sum 1 {purpose}".encode()).derive(shared)


def _signed_text(sum_id: bytes, keys: SumKeys) -> bytes:
    return b"potluck sum keys 1\0" + sum_id + keys.channel + keys.mask


_PROBE = X25519PrivateKey.generate()
