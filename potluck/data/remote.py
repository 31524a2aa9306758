"""Fetches what the user of this machine named by URL. A job cannot make a device fetch one."""

from __future__ import annotations

import functools
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Callable
from urllib.parse import unquote, urlsplit

from potluck.data.arrays import label_names
from potluck.data.formats import has_label_file
from potluck.data.web import DownloadError, Web
from potluck.errors import NotFoundError, PotluckError, first_line
from potluck.extras import how_to_get
from potluck.files import replacing
from potluck.text import printable

# Tries to put what a web URL names into a file by some nearer way, and says whether it has.
Shortcut = Callable[[str, Path], bool]


def is_url(source: str) -> bool:
    return "://" in source


def without_secrets(source: str) -> str:
    """A signed URL carries its key in the query."""
    if not is_url(source):
        return source
    url = urlsplit(source)
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"


def fetch(url: str, folder: Path, shortcut: Shortcut | None = None) -> list[Path]:
    scheme = url.partition("://")[0].lower()
    if scheme not in ("http", "https", "s3"):
        raise PotluckError(
            f"{printable(scheme, 20)}:// cannot be read. Give a path, or an http, https or s3 URL."
        )
    get: Callable[[str, Path], list[Path]] = (
        _from_s3 if scheme == "s3" else functools.partial(_from_web, shortcut=shortcut)
    )
    try:
        paths = get(url, folder)
        if len(paths) == 1 and has_label_file(paths[0].name) and paths[0].is_file():
            parts = urlsplit(url)
            for name in dict.fromkeys(label_names(paths[0].name)):
                try:
                    get(parts._replace(path=str(PurePosixPath(parts.path).with_name(name))).geturl(), folder)
                    break
                except NotFoundError:
                    continue
        return paths
    except (OSError, ValueError) as error:
        raise PotluckError(
            f"cannot fetch {printable(without_secrets(url))}: {first_line(error)}. Check the URL."
        ) from None


def _missing(url: str) -> NotFoundError:
    return NotFoundError(f"there is nothing at {printable(without_secrets(url))}. Check the URL.")


def _from_web(url: str, folder: Path, shortcut: Shortcut | None) -> list[Path]:
    name = PurePosixPath(unquote(urlsplit(url).path).replace("\\", "/")).name
    if name in ("", ".."):
        raise ValueError("it names no file")
    if shortcut and shortcut(url, folder / name):
        return [folder / name]
    try:
        with replacing(folder / name) as file:
            file.writelines(Web().chunks(url))
    except DownloadError as error:
        raise _missing(url) if error.status == HTTPStatus.NOT_FOUND else error from None
    return [folder / name]


def _from_s3(url: str, folder: Path) -> list[Path]:
    try:
        import s3fs
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise PotluckError(f"reading from S3 needs an extra: {how_to_get('s3')}.") from None
    try:
        store, key = s3fs.S3FileSystem(skip_instance_cache=True), url.partition("://")[2].rstrip("/")
        roots = sorted(store.glob(key)) if "*" in key else [key]
        for root in roots:
            if not (keys := store.find(root)):
                raise _missing(url)
            for found in keys:
                parts = PurePosixPath(found).relative_to(PurePosixPath(root).parent).parts
                if ".." not in parts and "\\" not in found and not found.endswith("/"):
                    folder.joinpath(*parts).parent.mkdir(parents=True, exist_ok=True)
                    store.get_file(found, str(folder.joinpath(*parts)))
    except (BotoCoreError, ClientError, PermissionError) as error:
        raise PotluckError(
            f"cannot fetch {printable(url)}: {first_line(error)}. Check AWS_ACCESS_KEY_ID, "
            "AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        ) from None
    if not roots:
        raise _missing(url)
    return [folder / PurePosixPath(root).name for root in roots]
