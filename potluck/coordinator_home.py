"""The coordinator's state folder. docs/formats.md lists what is in it."""

import shutil
from pathlib import Path

from potluck.home import Home

KEY_FILE, TOKEN_FILE = "coordinator.pem", "owner.token"  # in the identity folder


class CoordinatorHome(Home):
    program = "coordinator"
    format = 1
    # Where the running server listens, for the other commands.
    SERVER = "server.json"
    # Where a `coordinator move` that has not ended was going.
    MOVE = "move.json"
    # There while `coordinator restore` has put only a part of a backup in place.
    RESTORE = "restore.json"

    names = ("registry.db", "blobs", "bucket-copies", SERVER, MOVE, RESTORE)
    signs = (f"identity/{KEY_FILE}", "registry.db")

    @property
    def registry(self) -> Path:
        return self.path / "registry.db"

    @property
    def moved_registry(self) -> Path:
        """What `coordinator move` leaves behind."""
        return self.path / "registry.moved.db"

    @property
    def blobs(self) -> Path:
        return self.path / "blobs"

    @property
    def bucket_copies(self) -> Path:
        """Working copies of blobs that are in S3."""
        return self.path / "bucket-copies"

    @property
    def identity(self) -> Path:
        return self.path / "identity"

    @property
    def scratch(self) -> Path:
        """It is emptied at every start, so it has a name that no folder of the user's has."""
        return self.path / "potluck-scratch"

    @property
    def apps(self) -> Path:
        """Where the ServerApps of Flower apps run, and their requirements."""
        return self.path / "potluck-apps"

    def empty_scratch(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir()
