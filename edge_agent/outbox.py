"""Finished updates, kept on disk until the coordinator has acknowledged them."""

from __future__ import annotations

from pathlib import Path

from google.protobuf.message import DecodeError

from potluck.files import hash_file, write_file
from protos.v1.device_pb2 import Blob, Report, UploadHeader


class Outbox:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def update(self, assignment: int) -> Path:
        return self._folder / f"{assignment}.update"

    def seal(self, assignment: int, report: Report) -> UploadHeader:
        """The header is written last, so an update that has one is whole."""
        update = self.update(assignment)
        blob = Blob(sha256=bytes.fromhex(hash_file(update)), size=update.stat().st_size)
        header = UploadHeader(assignment=assignment, update=blob, report=report)
        write_file(update.with_suffix(".header"), header.SerializeToString())
        return header

    def remove(self, assignment: int) -> None:
        for suffix in (".header", ".update"):
            self.update(assignment).with_suffix(suffix).unlink(missing_ok=True)

    def recover(self) -> list[UploadHeader]:
        """What an earlier run finished. What it left half done is deleted."""
        headers = []
        whole: set[Path] = set()
        for path in self._folder.glob("*.header"):
            try:
                header = UploadHeader.FromString(path.read_bytes())
                if hash_file(self.update(header.assignment)) == header.update.sha256.hex():
                    headers.append(header)
                    whole.update((path, self.update(header.assignment)))
            except (DecodeError, FileNotFoundError):
                continue
        for path in set(self._folder.iterdir()) - whole:
            path.unlink()
        return headers
