"""A server is known by the hash of its public key, whatever its address."""

from __future__ import annotations

import hashlib
import socket
import ssl
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from potluck.errors import PotluckError, first_line
from potluck.transport.address import DEFAULT_PORT, Address

SERVER_NAME = "potluck"  # the name in every coordinator's certificate
_TIMEOUT = 10


class UnreachableError(PotluckError):
    """Nothing answered. That may pass."""


class WrongServerError(PotluckError):
    """Something answered, and it is not the coordinator."""


class Certificate(NamedTuple):
    pem: bytes
    pin: bytes

    @classmethod
    def of(cls, certificate: x509.Certificate) -> Certificate:
        key = certificate.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        return cls(certificate.public_bytes(Encoding.PEM), hashlib.sha256(key).digest())


def fetch_certificate(address: Address, pin: bytes | None) -> Certificate:
    """Sends nothing but a handshake. The result serves as the only root for the real connection."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2", "http/1.1"])
    stranger = f"the server at {address} is not a Potluck coordinator"
    try:
        with socket.create_connection(address, _TIMEOUT) as plain, context.wrap_socket(plain) as secure:
            presented = x509.load_der_x509_certificate(secure.getpeercert(binary_form=True) or b"")
    except (socket.gaierror, UnicodeError):
        raise UnreachableError(
            f"cannot find the host {address.host}. Check its spelling, and the network."
        ) from None
    except (OSError, ValueError) as error:
        # A port forward with nothing behind it hangs up; a server of another kind talks nonsense.
        if isinstance(error, (ssl.SSLError, ValueError)) and "EOF" not in str(error):
            raise WrongServerError(
                f"{stranger}: it does not speak TLS. Check the port: devices use {DEFAULT_PORT} by default."
            ) from None
        raise UnreachableError(
            f"cannot reach {address}: {first_line(error).lower()}. Is `coordinator serve` running there?"
        ) from None
    if presented.subject.rfc4514_string() != f"CN={SERVER_NAME}":
        raise WrongServerError(f"{stranger}. Check the address and the port; a proxy must pass TLS through.")
    certificate = Certificate.of(presented)
    if pin is not None and certificate.pin != pin:
        raise WrongServerError(
            f"the server at {address} is another coordinator: its key is not the expected one, so nothing "
            "was sent to it. Check the address with the owner."
        )
    return certificate
