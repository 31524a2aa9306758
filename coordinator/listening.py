"""How the coordinator was asked to run."""

from dataclasses import dataclass
from pathlib import Path

from potluck.transport.address import Address
from protos.v1.worker_pb2 import Trust


@dataclass(frozen=True)
class Places:
    """The URLs of the registry and the store. None is the one in the home."""

    database: str | None = None
    store: str | None = None


@dataclass(frozen=True)
class Options:
    listen: Address
    http: Address
    public_address: str | None
    identity: Path | None
    replace_key: bool
    auto_approve: bool
    http_auth: bool
    trust: Trust
    share_shards: bool
    places: Places
