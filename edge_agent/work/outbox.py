"""Finished updates, kept on disk until the coordinator has acknowledged them."""

from __future__ import annotations

import contextlib
from pathlib import Path

from google.protobuf.message import DecodeError

from edge_agent.home import CONTENTS
from potluck.files import LEFTOVER, delete_named_like, hash_file, named_like, write_file
from potluck.models.hashing import HASH_BYTES
from protos.v1.device_pb2 import Blob, Report, UploadHeader


class Outbox:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)
        delete_named_like(folder, LEFTOVER)
        self.wanted: set[int] = set()  # `sweep` deletes the files of all other assignments

    def update(self, assignment: int) -> Path:
        return self._folder / f"{assignment}.update"

    def seal(self, assignment: int, report: Report, lasting: bool) -> UploadHeader:
        """The header is written last, with the update's hash. So neither waits for the disk."""
        update = self.update(assignment)
        blob = Blob(sha256=bytes.fromhex(hash_file(update)), size=update.stat().st_size)
        header = UploadHeader(assignment=assignment, update=blob, report=report)
        if lasting:  # a secure round's values end with the process, so the next must not say that it is ready
            write_file(update.with_suffix(".header"), header.SerializeToString(), durable=False)
        return header

    def recover(self) -> list[UploadHeader]:
        """What an earlier run finished."""
        headers = []
        for path in self._folder.glob("*.header"):
            with contextlib.suppress(DecodeError, FileNotFoundError):
                header = UploadHeader.FromString(path.read_bytes())
                if len(header.report.model_hash) != HASH_BYTES:  # version 1 has a SHA-256, which nobody keeps
                    header.report.ClearField("model_hash")
                if hash_file(self.update(header.assignment)) == header.update.sha256.hex():
                    headers.append(header)
        return headers

    def sweep(self) -> None:
        """Not at the moment that work ends: a worker may still be writing, or Windows have the file open."""
        wanted = set(map(str, self.wanted))
        for path in named_like(self._folder, CONTENTS["outbox"]):
            if path.stem not in wanted:
                with contextlib.suppress(OSError):
                    path.unlink()
