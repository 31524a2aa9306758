"""An HTTP proxy on loopback, through which the limits also hold for the Hub, uv and data at a URL.

Those are fetched by libraries and programs that have no limit of their own, but all of them heed a proxy.
"""

from __future__ import annotations

import base64
import contextlib
import hmac
import http.server
import logging
import os
import secrets
import socket
import socketserver
import threading
import time
import urllib.request
from http import HTTPStatus
from typing import Iterator
from urllib.parse import SplitResult, unquote, urlsplit

from edge_agent.traffic.meter import Direction, Meter

log = logging.getLogger(__name__)

_SCHEMES = ("http", "https")
_MOST_AT_ONCE, _CONNECT_SECONDS = 1 << 16, 30


@contextlib.contextmanager
def relaying(meter: Meter) -> Iterator[None]:
    """For this process, and those that it starts meanwhile. A proxy of the volunteer's own is still used."""
    own = {s: urlsplit(url if "//" in url else f"http://{url}") for s, url in _own_proxies().items()}
    if any(url.scheme != "http" for url in own.values()):
        log.warning("this machine's proxy is no HTTP proxy, so the limits hold for the coordinator alone")
        yield
        return
    before = {name: os.environ.get(name) for s in _SCHEMES for name in (f"{s}_proxy", f"{s.upper()}_PROXY")}
    with _Server(meter, own) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        os.environ.update(dict.fromkeys(before, server.url))
        try:
            yield
        finally:
            for name, value in before.items():
                os.environ.pop(name, None) if value is None else os.environ.update({name: value})
            server.shutdown()


def _own_proxies() -> dict[str, str]:
    found = urllib.request.getproxies()
    return {scheme: url for scheme in _SCHEMES if (url := found.get(scheme) or found.get("all"))}


def _authorization(url: SplitResult) -> str:
    return "Basic " + base64.b64encode(unquote(f"{url.username}:{url.password or ''}").encode()).decode()


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128

    def __init__(self, meter: Meter, onward: dict[str, SplitResult]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.meter, self.onward = meter, onward
        # The password keeps the machine's other accounts from spending this one's allowance.
        self.url = f"http://potluck:{secrets.token_hex(16)}@127.0.0.1:{self.server_address[1]}"

    def handle_error(self, request: object, client_address: object) -> None:
        """The program that asked sees its connection end, and reports that."""


class _Handler(http.server.BaseHTTPRequestHandler):
    server: _Server
    rbufsize = 0  # or the start of what follows the head would stay behind in a buffer

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_CONNECT(self) -> None:
        given = self.headers.get("Proxy-Authorization", "")
        if not hmac.compare_digest(given.encode(), _authorization(urlsplit(self.server.url)).encode()):
            self.send_error(HTTPStatus.PROXY_AUTHENTICATION_REQUIRED)
            return
        if self.server.meter.spent:
            self.send_error(HTTPStatus.FORBIDDEN, "The agent's --monthly-traffic is used up")
            return
        tunnel = self.command == "CONNECT"
        target = urlsplit(f"https://{self.path}" if tunnel else self.path)
        onward = self.server.onward.get(target.scheme)
        host, port = (onward or target).hostname, (onward or target).port or 80
        try:
            far = socket.create_connection((host, port), _CONNECT_SECONDS)
        except OSError:
            self.send_error(HTTPStatus.BAD_GATEWAY)
            return
        with far:
            far.settimeout(None)
            if rate := self.server.meter.rate("down"):  # or the system would take in megabytes ahead of us
                far.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, min(rate // 4, 1 << 24))
            if tunnel and not onward:
                self.connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                far.sendall(self._head(target, onward))
            threading.Thread(target=self._pump, args=(self.connection, far, "up"), daemon=True).start()
            self._pump(far, self.connection, "down")

    do_GET = do_HEAD = do_POST = do_CONNECT

    def _head(self, target: SplitResult, onward: SplitResult | None) -> bytes:
        path = self.path if onward else target._replace(scheme="", netloc="").geturl() or "/"
        lines = [f"{self.command} {path} HTTP/1.1"]
        lines += [
            f"{name}: {value}"
            for name, value in self.headers.items()
            if not name.lower().startswith(("proxy-", "connection"))
        ]
        if self.command != "CONNECT":  # the next request on this connection could be for another host
            lines.append("Connection: close")
        if onward and onward.username:
            lines.append(f"Proxy-Authorization: {_authorization(onward)}")
        return "\r\n".join([*lines, "", ""]).encode("latin-1")

    def _pump(self, source: socket.socket, sink: socket.socket, direction: Direction) -> None:
        meter = self.server.meter
        with contextlib.suppress(OSError):
            while not meter.spent and (chunk := source.recv(meter.piece(direction, _MOST_AT_ONCE))):
                meter.count(direction, len(chunk))
                time.sleep(meter.wait_for(direction, len(chunk)))
                sink.sendall(chunk)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
