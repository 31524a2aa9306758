"""Blobs in S3, or in a server that speaks its protocol. Every method blocks."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from coordinator.storage.shelf import DIGEST, Shelf
from potluck.data.remote import without_secrets
from potluck.errors import OutageError, PotluckError, first_line
from potluck.files import hash_file, move_durably, temporary_beside

_DOUBT_SECONDS = 60.0
_KEYS = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
# The coordinator tries again by itself, and says meanwhile why it waits.
_CLIENT = {"connect_timeout": 5, "read_timeout": 30, "retries": {"max_attempts": 0}}


class Bucket(Shelf):
    """One coordinator alone writes here, so it is listed once, at the start."""

    def __init__(self, url: str) -> None:
        self.name = without_secrets(url).rstrip("/")
        if not re.fullmatch(r"s3://[\w.-]+(/[\w./=-]*)?", url):
            raise PotluckError(f"{self.name} is not of the form s3://BUCKET/PREFIX. Give keys in {_KEYS}.")
        try:
            import s3fs
        except ImportError:
            raise PotluckError("a store in S3 needs an extra: pip install 'potluck-train[s3]'.") from None
        # Many other servers refuse the checksums that Amazon's client adds. Blobs are checked by their names.
        os.environ.setdefault("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
        self._files = s3fs.S3FileSystem(
            config_kwargs=_CLIENT, use_listings_cache=False, skip_instance_cache=True
        )
        self._files.retries = 1
        self._root = self.name.removeprefix("s3://")
        self._turns = [threading.Lock() for _ in range(256)]
        self._denied: dict[str, float] = {}
        self._damaged: set[str] = set()
        # False for a blob that may or may not be there, since its upload or deletion failed.
        self._stored = dict.fromkeys(filter(DIGEST.fullmatch, self._list()), True)

    def digests(self) -> set[str]:
        return set(self._stored.copy())

    def sizes(self) -> dict[str, int]:
        with _outage():
            found = self._files.find(self._root, detail=True)
        return {key.removeprefix(f"{self._root}/"): int(about["size"]) for key, about in found.items()}

    def upload(self, digest: str, source: Path, *, working_copy: bool = False) -> None:
        with self._turn(digest):
            if not self._stored.setdefault(digest, False) or digest in self._damaged:
                with _outage():
                    self._files.put_file(str(source), f"{self._root}/{digest}")
                self._stored[digest] = True
                self._damaged.discard(digest)

    def download(self, digest: str, target: Path) -> None:
        partial = temporary_beside(target)
        with self._turn(digest):
            if not self._stored.get(digest):
                return
            try:
                if not self._get(digest, partial):
                    self._stored[digest] = False
                elif hash_file(partial) == digest:
                    move_durably(partial, target)
                else:
                    self._damaged.add(digest)
            finally:
                partial.unlink(missing_ok=True)

    def delete(self, digest: str, spared: Callable[[str], bool]) -> None:
        with self._turn(digest):
            if not spared(digest):
                self._stored[digest] = False
                with _outage():
                    self._files.rm_file(f"{self._root}/{digest}")
                del self._stored[digest]

    def read(self, name: str) -> bytes | None:
        with _outage(), contextlib.suppress(FileNotFoundError):
            return bytes(self._files.cat_file(f"{self._root}/{name}"))
        return None

    def write(self, name: str, content: bytes) -> None:
        with _outage():
            self._files.pipe_file(f"{self._root}/{name}", content)

    def _get(self, digest: str, target: Path) -> bool:
        """False once the server has long denied having it. One that is starting may deny what it has."""
        with _outage():
            try:
                self._files.get_file(f"{self._root}/{digest}", str(target))
            except FileNotFoundError:
                now = time.monotonic()
                if now - self._denied.setdefault(digest, now) < _DOUBT_SECONDS:
                    raise
                return False
        return True

    def _turn(self, digest: str) -> threading.Lock:
        return self._turns[int(digest[:2], 16)]

    def _list(self) -> list[str]:
        from botocore.exceptions import NoCredentialsError, PartialCredentialsError

        bucket, _, prefix = self._root.partition("/")
        try:
            # A plain listing takes a missing bucket for an empty one.
            self._files.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)
            return [key.removeprefix(f"{self._root}/") for key in self._files.find(self._root)]
        except FileNotFoundError:
            problem = f'there is no bucket "{bucket}". Create it first'
        except (NoCredentialsError, PartialCredentialsError):
            problem = f"there are no keys. Set {_KEYS}"
        except PermissionError as error:
            problem = f"the server refuses the keys ({first_line(error).rstrip('.')}). Check {_KEYS}"
        except Exception as error:
            problem = f"{first_line(error).rstrip('.')}. Check AWS_ENDPOINT_URL, and that the server is up"
        raise PotluckError(f"cannot use {self.name}: {problem}.")


@contextlib.contextmanager
def _outage() -> Iterator[None]:
    """s3fs passes on the exceptions of three libraries, and turns others into OSError."""
    try:
        yield
    except Exception as error:
        raise OutageError("object store", first_line(error).rstrip(".")) from None
