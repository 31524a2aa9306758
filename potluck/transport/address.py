"""HOST:PORT."""

from __future__ import annotations

import ipaddress
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from potluck.errors import PotluckError

DEFAULT_PORT = 7450
_FORM = re.compile(
    r"(?:\[(?P<v6>[0-9a-fA-F:.]+(?:%\w+)?)\]|(?P<host>[\w.-]+))(?::(?P<port>\d{1,5}))?", re.ASCII
)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int = DEFAULT_PORT) -> Address:
        text = text.strip()
        match = _FORM.fullmatch(text) or (text.count(":") > 1 and _FORM.fullmatch(f"[{text}]"))
        if not match or int(match["port"] or 0) > 65535:
            raise PotluckError(
                f'"{text}" is not an address. Give HOST or HOST:PORT, such as lab.example.org:7450.'
            )
        return cls(match["v6"] or match["host"], int(match["port"] or default_port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        try:
            return ipaddress.ip_address("127.0.0.1" if self.host == "localhost" else self.host)
        except ValueError:
            return None

    @property
    def is_loopback(self) -> bool:
        return self.ip is not None and self.ip.is_loopback

    @property
    def is_wildcard(self) -> bool:
        return self.ip is not None and self.ip.is_unspecified


def is_loopback_url(url: str) -> bool:
    try:
        return Address(urlsplit(url).hostname or "", 0).is_loopback
    except ValueError:
        return False
