"""Shards, replicas and residuals. All of it can be lost, at the cost of a download."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import weakref
from collections import Counter
from pathlib import Path
from typing import Iterable, Iterator

from edge_agent.data.site_cache import DataCache
from edge_agent.home import CONTENTS
from edge_agent.link.transfers import Transfers
from edge_agent.threads import in_daemon_thread
from potluck.errors import MalformedError
from potluck.files import LEFTOVER, delete, delete_named_like, hash_file, named_like
from protos.v1.device_pb2 import Blob

_NEEDS = "needs"  # in a job's folder: the names of the blobs that it has used


class Cache:
    def __init__(self, folder: Path, limit: int, nearby: DataCache | None = None) -> None:
        self.limit, self._nearby = limit, nearby
        self._blobs, self._jobs = folder / "blobs", folder / "jobs"
        for part in (self._blobs, self._jobs):
            part.mkdir(parents=True, exist_ok=True)
        for part in (self._blobs, *self._folders()):
            delete_named_like(part, LEFTOVER)
        self._in_use: Counter[Path] = Counter()
        self._fetching: weakref.WeakValueDictionary[Path, asyncio.Lock] = weakref.WeakValueDictionary()

    def path(self, blob: Blob) -> Path:
        if len(blob.sha256) != 32:
            raise MalformedError("the coordinator named a blob wrongly")
        return self._blobs / blob.sha256.hex()

    def job_folder(self, job: str, slot: int) -> Path:
        if not re.fullmatch("[0-9a-f]{64}", job):
            raise MalformedError("the coordinator named a job wrongly")
        folder = self._jobs / f"{job[:16]}-{slot}"
        folder.mkdir(exist_ok=True)
        return folder

    def jobs(self) -> list[str]:
        """By the starts of their ids."""
        return sorted({folder.name[:16] for folder in self._folders()})

    def folders_of(self, job: str) -> list[Path]:
        return [folder for folder in self._folders() if folder.name[:16] == job]

    def _note_needs(self, folder: Path, blobs: Iterable[Path]) -> None:
        if new := {path.name for path in blobs} - _needs(folder):
            with contextlib.suppress(OSError), (folder / _NEEDS).open("ab") as file:
                file.writelines(f"\n{name}".encode() for name in new)

    def forget(self, job: str) -> None:
        """Deletes a job's folders, and the blobs that no other job has used."""
        own = [folder for folder in self.folders_of(job) if folder not in self._in_use]
        needed = {name for folder in self._folders() if folder not in own for name in _needs(folder)}
        spare = {name for folder in own for name in _needs(folder)} - needed
        for path in named_like(self._blobs, CONTENTS["cache/blobs"]):
            if path.stem in spare and path.with_suffix("") not in self._in_use:
                delete(path)
        for folder in own:  # last, so that a crash leaves the lists
            delete(folder)

    def _folders(self) -> list[Path]:
        return list(named_like(self._jobs, CONTENTS["cache/jobs"]))

    @contextlib.contextmanager
    def using(self, paths: Iterable[Path], folder: Path | None = None) -> Iterator[None]:
        """`folder` is that of the job which they are for."""
        used = Counter(paths)
        if folder:
            self._note_needs(folder, (path for path in used if path != folder))
        self._in_use += used
        try:
            yield
        finally:
            self._in_use -= used

    async def fetch(self, blob: Blob, transfers: Transfers, *, shard: bool = False) -> Path:
        path = self.path(blob)
        async with self._fetching.setdefault(path, asyncio.Lock()):  # another slot may want it too
            # Shards are large, and the worker checks each one as it reads it.
            if path.exists() and (shard or await in_daemon_thread(lambda: hash_file(path)) == path.name):
                os.utime(path)
            elif not (shard and self._nearby and await self._nearby.shard(blob, path)):
                await transfers.download(blob, path)
        return path

    def make_room(self, coming: int = 0) -> None:
        """Deletes what has gone unused for longest, until `coming` more bytes fit under the limit."""
        entries = []
        for path in (
            *named_like(self._blobs, CONTENTS["cache/blobs"]),
            *self._folders(),
        ):
            with contextlib.suppress(FileNotFoundError):  # another slot's worker has just replaced it
                size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
                entries.append((path.stat().st_mtime, size, path))
        excess = coming + sum(size for _, size, _ in entries) - self.limit
        for _, size, path in sorted(entries):
            if excess > 0 and path.with_suffix("") not in self._in_use:
                delete(path)
                excess -= size


def _needs(folder: Path) -> set[str]:
    with contextlib.suppress(OSError):
        return set((folder / _NEEDS).read_text("latin-1").split())
    return set()
