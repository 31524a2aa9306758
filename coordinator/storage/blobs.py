"""Blobs, each named by its SHA-256. With a bucket they live there, and the folder holds working copies."""

import contextlib
import errno
import hashlib
import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from coordinator.storage.shelf import Folder, Shelf
from potluck.errors import DamagedError, PotluckError
from potluck.files import LEFTOVER, delete_named_like, hash_file, move_durably, replacing
from protos.v1 import device_pb2

_LABEL, _FORMAT = "store.json", 1
# A file that has not changed is hashed again after this long, and not for each device that fetches it.
_TRUSTED_SECONDS = 60.0
_CLOCK_TICK = 0.05  # two changes to a file within this may get the same time


class LostBlobError(DamagedError):
    def __init__(self, digest: str, store: str) -> None:
        super().__init__(f"the blob {digest} in {store} is missing or damaged")
        self.digest = digest


class Blob(NamedTuple):
    digest: str
    size: int

    def to_wire(self) -> device_pb2.Blob:
        return device_pb2.Blob(sha256=bytes.fromhex(self.digest), size=self.size)


class Store:
    def __init__(self, folder: Path, shelf: Shelf | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        delete_named_like(folder, LEFTOVER)
        self._reading = [threading.Lock() for _ in range(256)]
        self._whole: dict[str, tuple[int, float]] = {}  # when the file last changed, and when it was hashed
        self._lock = threading.Lock()
        self._sweeping = threading.Lock()
        self._holds = Counter[str]()
        self._spared: set[str] = set()
        self._copies = Folder(folder, self._lock)
        self.shelf = shelf or self._copies
        self.folder, self.name = folder, self.shelf.name

    def path(self, digest: str) -> Path:
        """Of a blob that is whole. This blocks while it is checked, or fetched from the bucket."""
        with self._reading[int(digest[:2], 16)]:
            if not self._is_whole(digest):
                self.shelf.download(digest, self.folder / digest)
                if not self._is_whole(digest):
                    raise LostBlobError(digest, self.name)
        return self.folder / digest

    def lost(self, digests: Iterable[str]) -> set[str]:
        lost = set()
        for digest in digests:
            try:
                self.path(digest)
            except LostBlobError:
                lost.add(digest)
        return lost

    def blob(self, digest: str) -> Blob:
        return Blob(digest, self.path(digest).stat().st_size)

    def digests(self) -> set[str]:
        return self.shelf.digests()

    def label(self) -> str | None:
        """What ties it to its registry."""
        if (text := self.shelf.read(_LABEL)) is None:
            return None
        try:
            content = json.loads(text)
            if content["format"] > _FORMAT:
                raise PotluckError(f"{self.name} was written by a newer Potluck. Upgrade this one.")
            return str(content["label"])
        except (ValueError, TypeError, KeyError):
            raise PotluckError(f"{self.name}/{_LABEL} is damaged. Restore it, or a backup.") from None

    def set_label(self, label: str) -> None:
        self.shelf.write(_LABEL, json.dumps({"format": _FORMAT, "label": label}).encode())

    def copy_in(self, source: Path, digest: str) -> None:
        """For a store that nothing sweeps yet."""
        self.shelf.upload(digest, source)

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
            for shelf in dict.fromkeys((self._copies, self.shelf)):
                for digest in shelf.digests() - kept:
                    shelf.delete(digest, self._spared.__contains__)
                    self._whole.pop(digest, None)

    def _is_whole(self, digest: str) -> bool:
        path, now = self.folder / digest, time.monotonic()
        try:
            status = path.stat()
            changed = max(status.st_mtime_ns, status.st_ctime_ns)
            then, hashed = self._whole.get(digest, (None, now))
            if then == changed and now - hashed < _TRUSTED_SECONDS:
                return True
            settled = time.time() - changed / 1e9 > _CLOCK_TICK
            whole = hash_file(path) == digest
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EIO):
                raise
            return False
        if whole and settled:
            self._whole[digest] = changed, now
        return whole

    def spare(self, digest: str) -> None:
        """For as long as this process runs, unless a hold ends it."""
        with self._lock:
            self._holds[digest] += 1
            self._spared.add(digest)


class Hold:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.digests: list[str] = []

    def keep(self, digest: str) -> None:
        self.store.spare(digest)
        self.digests.append(digest)

    def put(self, *pieces: bytes | memoryview) -> Blob:
        hasher = hashlib.sha256()
        for piece in pieces:
            hasher.update(piece)
        self.keep(digest := hasher.hexdigest())
        path = self.store.folder / digest
        if not self.store._is_whole(digest):
            with replacing(path) as file:
                file.writelines(pieces)
        self.store.shelf.upload(digest, path, working_copy=True)
        return Blob(digest, sum(map(len, pieces)))

    def adopt(self, source: Path, digest: str) -> Blob:
        """Moves in a file whose hash the caller has checked. A failure leaves it in place."""
        self.keep(digest)
        size = source.stat().st_size
        self.store.shelf.upload(digest, source, working_copy=True)
        try:
            move_durably(source, self.store.folder / digest)
        except OSError as error:
            if error.errno != errno.EXDEV:  # the store is on another disk
                raise
            self.store._copies.upload(digest, source)
            source.unlink()
        return Blob(digest, size)
