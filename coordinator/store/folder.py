"""Blobs in a folder, each named by its SHA-256."""

import contextlib
import hashlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from potluck.files import TEMPORARY_SUFFIX, move_durably, replacing
from protos.v1 import device_pb2


class Blob(NamedTuple):
    digest: str
    size: int

    def to_wire(self) -> device_pb2.Blob:
        return device_pb2.Blob(sha256=bytes.fromhex(self.digest), size=self.size)


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        for leftover in folder.glob(f"*{TEMPORARY_SUFFIX}"):
            leftover.unlink()
        self._lock = threading.Lock()
        self._sweeping = threading.Lock()
        self._holds = Counter[str]()
        self._spared: set[str] = set()

    def path(self, digest: str) -> Path:
        return self.folder / digest

    def blob(self, digest: str) -> Blob:
        return Blob(digest, self.path(digest).stat().st_size)

    @contextlib.contextmanager
    def holding(self) -> Iterator["Hold"]:
        """Blobs are written inside a hold, which keeps them until the registry refers to them."""
        hold = Hold(self)
        try:
            yield hold
        finally:
            with self._lock:
                self._holds -= Counter(hold.digests)

    def unswept(self) -> contextlib.AbstractContextManager[object]:
        """Nothing is deleted inside this block."""
        return self._sweeping

    def sweep(self, in_use: Callable[[], set[str]]) -> None:
        """Deletes what is neither held nor in use."""
        with self._sweeping:
            # A hold that ends after this may have been recorded too late for `in_use` to see it.
            with self._lock:
                self._spared = set(self._holds)
            kept = in_use()
            for path in self.folder.glob("?" * 64):
                if path.name not in kept:
                    with self._lock, contextlib.suppress(PermissionError):  # open on Windows
                        if path.name not in self._spared:
                            path.unlink()

    def _keep(self, digest: str) -> None:
        with self._lock:
            self._holds[digest] += 1
            self._spared.add(digest)


class Hold:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.digests: list[str] = []

    def keep(self, digest: str) -> Path:
        self.store._keep(digest)
        self.digests.append(digest)
        return self.store.path(digest)

    def put(self, *pieces: bytes | memoryview) -> Blob:
        digest = hashlib.sha256()
        for piece in pieces:
            digest.update(piece)
        if not (path := self.keep(digest.hexdigest())).exists():
            with replacing(path) as file:
                file.writelines(pieces)
        return Blob(digest.hexdigest(), sum(map(len, pieces)))

    def adopt(self, source: Path, digest: str) -> Blob:
        """Moves in a file of the same disk whose hash the caller has checked."""
        move_durably(source, self.keep(digest))
        return self.store.blob(digest)
