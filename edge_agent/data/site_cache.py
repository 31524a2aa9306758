"""An HTTP cache that the devices of one site share. It only saves traffic: any failure leads past it.

deploy/cache has its other end.
"""

from __future__ import annotations

import functools
import hashlib
import logging
import re
import time
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from edge_agent.threads import in_daemon_thread
from potluck.data.web import DownloadError, Web
from potluck.errors import PotluckError
from potluck.files import replacing
from protos.v1.device_pb2 import Blob

log = logging.getLogger(__name__)

_AVOIDED_SECONDS = 60.0
# While the cache fetches a file for one device, the others hear nothing.
_SHARD_PATIENCE, _FILE_PATIENCE = 120.0, 3600.0


def parse_cache(text: str) -> str:
    if text == "none":
        return ""
    if not re.fullmatch(r"https?://(\[[\da-fA-F:]+\]|[\w.-]+)(:\d{1,5})?(/[\w./-]*)?", text):
        raise PotluckError('--data-cache takes a URL such as http://cache.lan:7452, or "none".')
    return text.rstrip("/")


def parse_sums(content: bytes) -> dict[str, str]:
    """The output of `sha256sum`, by file name."""
    text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    lines = (re.fullmatch(r"([0-9a-fA-F]{64})\s+\*?(?:\./)?(.+)", line.strip()) for line in text.splitlines())
    return {line[2]: line[1].lower() for line in lines if line}


class DataCache:
    """Its methods say whether they have written the target."""

    def __init__(self, url: str) -> None:
        self._url, self._web = url, Web(nearby=True)
        self._avoided_until = self._quiet_until = 0.0
        self._sums = functools.lru_cache(maxsize=None)(_published_sums)

    async def shard(self, blob: Blob, target: Path) -> bool:
        digest = blob.sha256.hex()
        return await in_daemon_thread(
            lambda: self._get(f"shards/{digest}", target, digest, _SHARD_PATIENCE, blob.size)
        )

    def file(self, url: str, target: Path) -> bool:
        parts = urlsplit(url)
        path = f"{parts.scheme}/{parts.netloc}{parts.path}{parts.query and '?'}{parts.query}"
        try:
            digest = self._sums(urljoin(url, "SHA256SUMS")).get(target.name)
        except DownloadError as error:
            self._warn(f"it is passed by, since SHA256SUMS cannot be fetched ({error})")
            return False
        if not digest:
            self._warn(f"it is passed by for {target.name}, since no SHA256SUMS beside that lists it")
            return False
        return self._get(path, target, digest, _FILE_PATIENCE, None)

    def _get(self, path: str, target: Path, digest: str, patience: float, size: int | None) -> bool:
        if time.monotonic() < self._avoided_until:
            return False
        hasher = hashlib.sha256()
        try:
            with replacing(target) as file:
                for chunk in self._web.chunks(f"{self._url}/{path}", patience):
                    hasher.update(chunk)
                    file.write(chunk)
                    if size is not None and file.tell() > size:
                        break
                if digest != hasher.hexdigest():
                    raise ValueError("its copy does not match the hash")
            return True
        except (DownloadError, ValueError) as error:
            status = getattr(error, "status", None)
            if isinstance(error, DownloadError) and not status:
                self._avoided_until = time.monotonic() + _AVOIDED_SECONDS
            self._warn(f"{f'it answers {status}' if status else error}, so data is fetched directly")
            return False

    def _warn(self, problem: str) -> None:
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _AVOIDED_SECONDS
            log.warning("the data cache at %s: %s", self._url, problem)


def _published_sums(url: str) -> dict[str, str]:
    """From the origin itself, or they would prove nothing."""
    try:
        return parse_sums(b"".join(Web().chunks(url, patience=30)))
    except DownloadError as error:
        if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN):  # S3 says the second
            return {}
        raise
