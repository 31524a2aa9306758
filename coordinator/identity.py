"""The coordinator's key and certificate, the owner's token, and an invite for the owner's own fleet."""

from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from potluck.coordinator_home import KEY_FILE, TOKEN_FILE
from potluck.errors import PotluckError
from potluck.files import write_file
from potluck.transport.certificates import certify, key_pem
from potluck.transport.pinning import SERVER_NAME, Certificate
from potluck.transport.tokens import Kind, Token

INVITE_FILE = "fleet.invite"


@dataclass(frozen=True)
class Identity:
    pem_file: Path  # the private key, then the certificate
    certificate: Certificate
    owner: Token
    standing_invite: Token | None

    @classmethod
    def open(cls, folder: Path, *, with_invite: bool = False) -> "Identity":
        """Creates what is missing, but the invite only if asked."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        pem_file, token_file, invite_file = folder / KEY_FILE, folder / TOKEN_FILE, folder / INVITE_FILE
        if not pem_file.exists():
            if token_file.exists():
                raise PotluckError(
                    f"{pem_file} is missing, and devices trust no other key. Restore it from a backup, "
                    f"or delete {token_file} and serve with --replace-key, to invite everyone again."
                )
            write_file(pem_file, _new_pem(), private=True)
        try:
            serialization.load_pem_private_key(pem_file.read_bytes(), password=None)
            certificate = Certificate.of(x509.load_pem_x509_certificate(pem_file.read_bytes()))
        except ValueError:
            raise PotluckError(f"{pem_file} is damaged. Restore it from a backup.") from None
        if not token_file.exists():
            write_file(token_file, Token.new("owner", certificate.pin).reveal().encode(), private=True)
        if with_invite and not invite_file.exists():
            write_file(invite_file, Token.new("invite", certificate.pin).reveal().encode(), private=True)
        invite = _read_token("invite", invite_file) if invite_file.exists() else None
        return cls(pem_file, certificate, _read_token("owner", token_file), invite)


def _read_token(kind: Kind, file: Path) -> Token:
    try:
        return Token.parse(kind, file.read_text("ascii", "replace"))
    except PotluckError:
        raise PotluckError(f"{file} is damaged. Delete it, and a new one can be made.") from None


def _new_pem() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    return key_pem(key) + Certificate.of(certify(key, SERVER_NAME)).pem
