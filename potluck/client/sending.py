"""Sends the files that a job names, each once."""

from __future__ import annotations

import contextlib
import hashlib
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

from rich.progress import DownloadColumn, Progress, SpinnerColumn, TextColumn

from potluck.client.http import Client
from potluck.data.archives import packed
from potluck.data.remote import without_secrets
from potluck.errors import PotluckError, first_line
from potluck.files import read_chunks
from potluck.job.spec import JobSpec
from potluck.terminal import err

Files = Mapping[str, Sequence[Path]]


def _content(path: Path) -> Iterator[bytes]:
    try:
        yield from packed(path.resolve()) if path.is_dir() else read_chunks(path)
    except OSError as error:
        raise PotluckError(f"cannot read {error.filename or path}: {first_line(error)}.") from None


def digest_of(path: Path) -> str:
    """What the coordinator would call it."""
    digest = hashlib.sha256()
    for chunk in _content(path):
        digest.update(chunk)
    return digest.hexdigest()


class Sender:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._sent: dict[Path, str] = {}

    def submit(
        self, spec: JobSpec, files: Files, rounds: int | None = None, check: bool = False
    ) -> dict[str, Any]:
        submission = self.send(spec, files)
        with err.status("checking the job") if err.is_terminal else contextlib.nullcontext():
            return dict(self._client.post("jobs", **submission, rounds=rounds, check=check))

    def send(self, spec: JobSpec, files: Files) -> dict[str, Any]:
        """Gives the submission that names them."""
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), DownloadColumn()
        with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as bar:
            paths = [path for group in files.values() for path in group if path not in self._sent]
            total = None if any(map(Path.is_dir, paths)) else sum(path.stat().st_size for path in paths)
            task = bar.add_task("sending", total=total)

            def counted(path: Path) -> Iterator[bytes]:
                for chunk in _content(path):
                    yield chunk
                    bar.advance(task, len(chunk))

            for path in dict.fromkeys(paths):
                self._sent[path] = self._client.upload(counted(path))
        settings = spec.model_dump(mode="json", exclude_unset=True)
        for table, key in (("data", "train"), ("data", "test"), ("model", "file"), ("model", "weights")):
            if settings.get(table, {}).get(key):
                settings[table][key] = without_secrets(settings[table][key])
        return {"settings": settings, "files": {key: self._named(group) for key, group in files.items()}}

    def _named(self, paths: Sequence[Path]) -> list[dict[str, str]]:
        names = [f"{path.resolve().name}.tar" if path.is_dir() else path.name for path in paths]
        if len(set(names)) < len(names):
            names = [f"{path.parent.name}-{name}" for path, name in zip(paths, names)]
        return [
            {"name": name.replace(":", "-")[-200:], "sha256": self._sent[path]}
            for path, name in zip(paths, names)
        ]
