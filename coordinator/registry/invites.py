"""Invites. Only the hash of a secret is stored."""

import hashlib
import time

from sqlalchemy import select
from sqlalchemy.orm import Session

from coordinator.registry.database import Database
from coordinator.registry.tables import InviteRow
from potluck.errors import NotFoundError, PotluckError


class InviteRefusedError(PotluckError):
    pass


class Invites:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, secret: bytes, uses: int, seconds: float) -> InviteRow:
        digest = _hashed(secret)
        invite = InviteRow(id=digest[:12], secret_hash=digest, uses=uses, expires_at=time.time() + seconds)
        with self._database.writing() as session:
            session.add(invite)
        return invite

    def add_standing(self, secret: bytes) -> None:
        """One that neither expires nor is used up. Once revoked, it stays so."""
        digest = _hashed(secret)
        with self._database.writing() as session:
            session.merge(InviteRow(id=digest[:12], secret_hash=digest, uses=10**9, expires_at=2.0**32))

    def all(self) -> list[InviteRow]:
        with self._database.reading() as session:
            return list(session.scalars(select(InviteRow).order_by(InviteRow.created_at)))

    def revoke(self, start: str) -> InviteRow:
        with self._database.writing() as session:
            found = session.scalars(
                select(InviteRow).where(InviteRow.id.startswith(start, autoescape=True))
            ).all()
            if len(found) != 1:
                problem = "several invites start" if found else "no invite starts"
                raise NotFoundError(f'{problem} with "{start}". `coordinator invites` lists them.')
            found[0].revoked = True
            return found[0]


def redeem(session: Session, secret: bytes) -> None:
    found = session.info.setdefault("invites", {})  # a whole fleet may come with the same one
    if secret not in found:
        found[secret] = session.scalar(select(InviteRow).filter_by(secret_hash=_hashed(secret)))
    if (invite := found[secret]) is None or invite.state != "valid":
        state = invite.state if invite else "not one that this coordinator made"
        raise InviteRefusedError(
            f"the invite is {state}. Ask the owner for a new one (`coordinator invite`)."
        )
    invite.used += 1


def _hashed(secret: bytes) -> str:
    return hashlib.sha256(secret).hexdigest()
