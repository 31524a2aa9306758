"""The agent's state folder. docs/formats.md lists what is in it."""

from __future__ import annotations

import contextlib
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import ValidationError

from edge_agent.settings import Settings
from potluck.errors import PotluckError
from potluck.files import LEFTOVER, delete, delete_named_like, named_like, write_file
from potluck.home import Home

# The names that the agent gives to what it keeps in each folder. It deletes nothing else.
CONTENTS = {
    "cache/blobs": r"[0-9a-f]{64}(\.part)?",
    "cache/jobs": r"[0-9a-f]{16}-[0-9]{1,2}",
    "cache/fetched": r"[0-9]{1,3}",
    "cache/running": r"[0-9a-f]{16}-[0-9]{1,2}",
    "cache/environments": r"[0-9a-f]{16}",
    "own-code": r"[0-9a-f]{16}",
    "outbox": r"[0-9]+\.(update|header)",
}
# In a job's folder: what holds something of the data that it has trained on.
CARRIED = r"(residual|optimizer)-[0-9]+|values"


class AgentHome(Home):
    program = "agent"
    format = 1
    SETTINGS = "settings.json"
    TRAFFIC, TRAFFIC_TURNS, TRAFFIC_LOCK = "traffic.json", "traffic.turns", "traffic.lock"

    names = (
        "device.key",
        "cache",
        "outbox",
        "own-code",
        "ledger.json",
        SETTINGS,
        "paused",
        "stop",
        "status.asked",
        "status.json",
        TRAFFIC,
        "service.json",
        "service.log",
    )
    signs = ("device.key", SETTINGS, "cache/jobs")

    @property
    def key_file(self) -> Path:
        return self.path / "device.key"

    @property
    def cache(self) -> Path:
        return self.path / "cache"

    @property
    def outbox(self) -> Path:
        return self.path / "outbox"

    @property
    def own_code(self) -> Path:
        return self.path / "own-code"

    @property
    def ledger(self) -> Path:
        """It outlives `forget`, since the data does."""
        return self.path / "ledger.json"

    def settings(self) -> Settings | None:
        saved = self.read_json(self.SETTINGS)
        try:
            return None if saved is None else Settings.model_validate(saved)
        except ValidationError:
            raise PotluckError(
                f"{self.path / self.SETTINGS} is damaged. Delete it, and join again."
            ) from None

    def joined(self) -> Settings:
        if (settings := self.settings()) is None:
            raise PotluckError(
                f"no device has joined from {self.path}. Run `edge-agent join`, or give its --home."
            )
        return settings

    def save(self, settings: Settings) -> None:
        self.write_json(self.SETTINGS, settings.model_dump())

    def drop_unsent(self, before: Settings, after: Settings) -> None:
        """Of what was learnt from data, or by code, that the volunteer has withdrawn. No agent is at work."""
        if not after.allows_all_of(before):
            delete_named_like(self.outbox, CONTENTS["outbox"])
            for folder in named_like(self.cache / "jobs", CONTENTS["cache/jobs"]):
                delete_named_like(folder, CARRIED)

    def forget(self) -> None:
        """Deletes only what the agent put here, and not a script's local tensors, which nobody else has."""
        for folder, pattern in CONTENTS.items():
            for path in named_like(self.path / folder, f"{pattern}|{LEFTOVER}"):
                if not any(path.glob("local-*")):
                    delete(path)
        for folder in (*CONTENTS, "cache"):
            with contextlib.suppress(OSError):  # the user has put something there
                (self.path / folder).rmdir()
        self.key_file.unlink(missing_ok=True)
        for name in (self.SETTINGS, self.TRAFFIC, self.TRAFFIC_TURNS, self.TRAFFIC_LOCK):
            (self.path / name).unlink(missing_ok=True)

    def key(self) -> Ed25519PrivateKey:
        """The device's identity, made on first use."""
        if not self.key_file.exists():
            form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            write_file(self.key_file, Ed25519PrivateKey.generate().private_bytes(*form), private=True)
        try:
            key = serialization.load_pem_private_key(self.key_file.read_bytes(), password=None)
        except (ValueError, TypeError):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise PotluckError(f"{self.key_file} is damaged. Delete it, and join again with a new invite.")
        return key
