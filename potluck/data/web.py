"""Downloads over HTTP. Bytes come as they were served, and a download that is cut short is an error."""

from __future__ import annotations

import http.client
import ssl
import string
import urllib.error
import urllib.request
from typing import Any, Iterator
from urllib.parse import quote, urlsplit

import certifi

from potluck.errors import first_line

_NEARBY_CONNECT_SECONDS = 5


class DownloadError(OSError):
    """Never the fault of this machine's disk. It has a `status` if the server refused."""

    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.status = status


def trusted_roots() -> ssl.SSLContext:
    """The system's and Mozilla's. Python from python.org finds none of its own on a Mac."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context


class Web:
    """A `nearby` server is reached with no proxy, must accept a connection soon, and cannot redirect."""

    def __init__(self, *, nearby: bool = False) -> None:
        secure = (_Nearby if nearby else urllib.request.HTTPSHandler)(context=trusted_roots())
        self._opener = urllib.request.build_opener(
            secure, urllib.request.ProxyHandler({} if nearby else None)
        )

    def chunks(self, url: str, patience: float = 60) -> Iterator[bytes]:
        """`patience` is for how many seconds the server may be silent."""
        try:
            parts = urlsplit(url)
            path, query = (quote(text, safe=string.punctuation) for text in (parts.path, parts.query))
            with self._opener.open(
                parts._replace(path=path, query=query).geturl(), timeout=patience
            ) as reply:
                yield from iter(lambda: reply.read(1 << 20), b"")
                if reply.length:
                    raise ConnectionError("the download was cut short")
        except urllib.error.HTTPError as error:
            error.close()
            raise DownloadError(first_line(error), error.code) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", None)
            raise DownloadError(first_line(reason if isinstance(reason, OSError) else error)) from None


class _Nearby(urllib.request.HTTPSHandler, urllib.request.HTTPHandler, urllib.request.HTTPRedirectHandler):
    def do_open(self, http_class: Any, req: urllib.request.Request, **options: Any) -> Any:
        class Connection(http_class):  # type: ignore[misc]
            def connect(self) -> None:  # urllib has one timeout, for connecting and for reading
                self.timeout = _NEARBY_CONNECT_SECONDS
                super().connect()
                self.sock.settimeout(req.timeout)

        return super().do_open(Connection, req, **options)

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None
