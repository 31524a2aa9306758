"""Files that an owner has sent, waiting to be named in a submission."""

import asyncio
import hashlib
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path

from pydantic import BaseModel, Field

from potluck.data.dataset import Dataset
from potluck.data.sources import read_dataset
from potluck.errors import NotFoundError

_KEPT_SECONDS = 3600


class UploadedFile(BaseModel):
    name: str = Field(pattern=r"^[^/\\:\x00-\x1f]*[^/\\:\x00-\x1f.]$", max_length=255)
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")


class Uploads:
    def __init__(self, scratch: Path) -> None:
        self._folder = scratch / "uploads"
        self._folder.mkdir(exist_ok=True)

    async def receive(self, chunks: AsyncIterator[bytes]) -> str:
        digest = hashlib.sha256()
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            with (partial := Path(folder) / "upload").open("wb") as file:
                async for chunk in chunks:
                    digest.update(chunk)
                    await asyncio.to_thread(file.write, chunk)
            partial.replace(self._folder / digest.hexdigest())
        return digest.hexdigest()

    def read(self, files: list[UploadedFile]) -> Dataset:
        """Readers go by file names, so the uploads get theirs back for the moment."""
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            for file in {file.name: file for file in files}.values():
                source, target = self._folder / file.sha256, Path(folder) / file.name
                if not source.is_file():
                    raise NotFoundError(
                        f"{file.name} has not been uploaded, or that was over an hour ago. Upload it."
                    )
                try:
                    target.hardlink_to(source)
                except OSError:  # not every file system has links
                    shutil.copyfile(source, target)
            return read_dataset(Path(folder) / files[0].name)

    def forget_old(self) -> None:
        for path in self._folder.iterdir():
            if path.is_file() and path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                path.unlink()
