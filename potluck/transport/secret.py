"""A secret that machines share, as the key with which each proves itself in the TLS handshake."""

from __future__ import annotations

import os
import unicodedata

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from potluck.errors import PotluckError
from potluck.transport.certificates import authority, certify, key_pem
from potluck.transport.pinning import Certificate

PEER_NAME = "potluck-peer"
_ISSUER = "potluck-secret"
_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551  # of the curve P-256
_SHORT = 16
_HOW = 'Make one with: python -c "import secrets; print(secrets.token_hex(16))"'


class Secret:
    def __init__(self, given: str | None, variable: str, where: str) -> None:
        """What is `given`, which users do at `where`, goes before the environment's `variable`."""
        text = unicodedata.normalize("NFC", (given or os.environ.get(variable, "")).strip())
        if not text:
            raise PotluckError(
                f"there is no secret. Give every machine the same one, in {where} or in {variable}. {_HOW}"
            )
        if len(text) < _SHORT:
            raise PotluckError(
                f"the secret has under {_SHORT} characters, so whoever reaches the port may guess it. {_HOW}"
            )
        # The public key shows in every handshake, so each guess at the secret is made costly.
        stretch = Scrypt(b"potluck shared secret 1", length=48, n=1 << 15, r=8, p=1)
        number = int.from_bytes(stretch.derive(text.encode(errors="surrogateescape")), "big")
        key = ec.derive_private_key(number % (_ORDER - 1) + 1, ec.SECP256R1())
        self.key = key_pem(key)
        self.root = Certificate.of(authority(key, _ISSUER))
        self.certificate = Certificate.of(certify(key, PEER_NAME, _ISSUER))
