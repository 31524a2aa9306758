"""How the coordinator was asked to run, and the sockets for that."""

import errno
import socket
from dataclasses import dataclass
from pathlib import Path

from potluck.errors import PotluckError, first_line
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


def bind(address: Address, option: str) -> socket.socket:
    try:
        family, _, _, _, where = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
        if address.host == "localhost":  # whichever family the system lists first, clients try this one
            family, where = socket.AF_INET, ("127.0.0.1", address.port)
        both = family == socket.AF_INET6 and socket.has_dualstack_ipv6()
        listener = socket.create_server(where, family=family, dualstack_ipv6=both)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            cause = f"the port is in use. Stop what is using it, or choose another with {option}"
        else:
            cause = first_line(error).partition(" (while")[0].lower()
            cause += f". Give {option} an address of this machine"
        raise PotluckError(f"cannot listen on {address}: {cause}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
