"""Finds Fashion-MNIST (Zalando Research, MIT licence) on this machine, or downloads it."""

from __future__ import annotations

import gzip
import hashlib
import logging
import zlib
from pathlib import Path

import platformdirs

from potluck.data.web import Web
from potluck.errors import PotluckError, first_line
from potluck.files import write_file

DEBIAN = Path("/usr/share/datasets/fashion-mnist")
ORIGIN = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
# Of the content, not of the gzip file: Debian compresses it anew.
_SHA256 = {
    "train": {
        "train-images-idx3-ubyte.gz": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "train-labels-idx1-ubyte.gz": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    },
    "test": {
        "t10k-images-idx3-ubyte.gz": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "t10k-labels-idx1-ubyte.gz": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    },
}
SPLITS = tuple(_SHA256)

log = logging.getLogger(__name__)


def find(split: str) -> Path:
    """The split's file of images, with its labels beside it."""
    if all((DEBIAN / name).is_file() for name in _SHA256[split]):
        return DEBIAN / next(iter(_SHA256[split]))
    return download(split, ORIGIN, platformdirs.user_cache_path("potluck", appauthor=False) / "fashion-mnist")


def download(split: str, origin: str, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, expected in _SHA256[split].items():
        if (folder / name).is_file():
            continue
        url = f"{origin}/{name}"
        log.info("downloading %s", url)
        try:
            content = b"".join(Web().chunks(url))
            if hashlib.sha256(gzip.decompress(content)).hexdigest() != expected:
                raise OSError("its hash is not the known one")
        except (OSError, EOFError, zlib.error) as error:
            raise PotluckError(
                f"cannot download {url}: {first_line(error)}. Put the file in {folder}, "
                "or install Debian's dataset-fashion-mnist."
            ) from None
        write_file(folder / name, content)
    return folder / next(iter(_SHA256[split]))
