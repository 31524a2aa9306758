"""A TCP link that counts its bytes, and can be cut or go silent."""

import contextlib
import socket
import threading
from typing import Self

from potluck.transport.address import Address


class Proxy:
    def __init__(self, target: str) -> None:
        self._target = Address.parse(target)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.bytes = {"up": 0, "down": 0}
        # Once a direction's count reaches this, every connection is cut, once.
        self.cut_at: dict[str, int] = {}
        self.cuts = 0
        self.blocked = False  # new connections are hung up on
        self._sockets: list[socket.socket] = []
        self._silenced: set[socket.socket] = set()
        self._lock = threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sockets.append(self._listener)
        self.cut()

    def cut(self) -> None:
        sockets, self._sockets = self._sockets, []
        for end in sockets:
            _close(end)

    def silence(self) -> None:
        """The open connections swallow all from now on, as after a router forgot them. New ones work."""
        self._silenced.update(self._sockets)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    if self.blocked:
                        raise ConnectionRefusedError
                    far = socket.create_connection(self._target)
                except OSError:
                    near.close()
                    continue
                self._sockets += [near, far]
                for source, sink, direction in ((near, far, "up"), (far, near, "down")):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(source, sink, direction), daemon=True).start()

    def _pump(self, source: socket.socket, sink: socket.socket, direction: str) -> None:
        with contextlib.suppress(OSError):
            while chunk := source.recv(1 << 16):
                if source in self._silenced:
                    continue
                with self._lock:
                    self.bytes[direction] += len(chunk)
                    if direction in self.cut_at and self.bytes[direction] >= self.cut_at[direction]:
                        del self.cut_at[direction]
                        self.cuts += 1
                        self.cut()
                sink.sendall(chunk)
        if source not in self._silenced:
            _close(source)
            _close(sink)


def _close(end: socket.socket) -> None:
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()
