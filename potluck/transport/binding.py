"""A listening socket, or why there can be none."""

from __future__ import annotations

import errno
import socket

from potluck.errors import PotluckError, first_line
from potluck.transport.address import Address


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
