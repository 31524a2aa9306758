"""Files that an owner has sent, waiting to be named in a submission."""

import asyncio
import hashlib
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path

from pydantic import BaseModel, Field

from potluck.errors import NotFoundError, PotluckError
from potluck.files import hash_file, replacing

_KEPT_SECONDS = 3600


class UploadedFile(BaseModel):
    name: str = Field(pattern=r"^[^/\\:\x00-\x1f]*[^/\\:\x00-\x1f.]$", max_length=200)
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")


class Uploads:
    def __init__(self, scratch: Path) -> None:
        self.folder = scratch / "uploads"
        self.folder.mkdir(exist_ok=True)

    async def receive(self, chunks: AsyncIterator[bytes]) -> str:
        digest = hashlib.sha256()
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            with (partial := Path(folder) / "upload").open("wb") as file:
                async for chunk in chunks:
                    digest.update(chunk)
                    await asyncio.to_thread(file.write, chunk)
            partial.replace(self.folder / digest.hexdigest())
        return digest.hexdigest()

    def adopt(self, path: Path) -> UploadedFile:
        """Takes a file of the same disk as if it had been sent."""
        file = UploadedFile(name=path.name, sha256=hash_file(path))
        path.replace(self.folder / file.sha256)
        return file

    def offer(self, blob: Path) -> None:
        """Takes a blob of the store, as if it had been sent again."""
        if not (self.folder / blob.name).exists():
            with replacing(self.folder / blob.name, durable=False) as copy, blob.open("rb") as original:
                shutil.copyfileobj(original, copy)

    def lay_out(self, files: list[UploadedFile], folder: Path) -> list[Path]:
        """Readers go by file names, so the uploads get theirs back in `folder`."""
        folder.mkdir()
        for file in files:
            source, target = self.folder / file.sha256, folder / file.name
            if not source.is_file():
                raise NotFoundError(
                    f"{file.name} has not been uploaded, or that was over an hour ago. Upload it."
                )
            if target.exists():
                raise PotluckError(f"two of its files are named {file.name}. Give each its own name.")
            source.touch()  # the hour starts again
            try:
                target.hardlink_to(source)
            except OSError:  # not every file system has links
                shutil.copyfile(source, target)
        return [folder / file.name for file in files]

    def forget_old(self) -> None:
        for path in self.folder.iterdir():
            if path.is_file() and path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                path.unlink()
