"""What `coordinator dashboard` tells its pages, and the password that guards them."""

import base64
import contextlib
import hmac
import os
from pathlib import Path

from pydantic import BaseModel

from potluck.client.http import Client
from potluck.coordinator_home import TOKEN_FILE, CoordinatorHome
from potluck.errors import PotluckError
from potluck.transport.tokens import Token

_VARIABLE = "_POTLUCK_DASHBOARD"


class Setup(BaseModel, frozen=True):
    home_path: Path
    database: str | None = None
    url: str | None = None
    token: str | None = None
    password: str | None = None  # with none, there is no login

    @classmethod
    def current(cls) -> "Setup":
        return cls.model_validate_json(os.environ[_VARIABLE])

    def install(self) -> None:
        os.environ[_VARIABLE] = self.model_dump_json()

    @property
    def home(self) -> CoordinatorHome:
        return CoordinatorHome(self.home_path)

    def client(self) -> contextlib.closing[Client]:
        return contextlib.closing(Client.find(self.home_path, self.url, self.token))


def password_for(home: CoordinatorHome, token: str | None) -> str:
    """It follows from the owner's token, and does not give that away: the token can submit code."""
    if token is None:
        file = Path((home.read_json(home.SERVER) or {}).get("identity", home.identity)) / TOKEN_FILE
        if not file.is_file():
            raise PotluckError(
                f"the dashboard's password comes from the owner's token, and {file} is missing. "
                "Give --token, or the --home of a coordinator that has run."
            )
        token = file.read_text("ascii", "replace")
    digest = hmac.digest(Token.parse("owner", token).secret, b"potluck dashboard 1", "sha256")
    letters = base64.b32encode(digest).decode().lower()
    return "-".join(letters[start : start + 5] for start in range(0, 25, 5))
