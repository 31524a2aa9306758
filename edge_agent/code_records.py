"""What a device keeps of each script that it has run: the files, their output, and its local tensors."""

from __future__ import annotations

import contextlib
import json
import time
from pathlib import Path
from typing import Any, NamedTuple

from edge_agent.home import CONTENTS, AgentHome
from potluck.files import delete, named_like, write_file
from potluck.job.recipe import CodeRecipe
from potluck.own_code.output_log import OutputLog
from potluck.text import printable

_KEPT_JOBS = 50
_STATE_SECONDS = 30 * 86_400  # for which a Flower app may be paused, whatever runs meanwhile


class Record(NamedTuple):
    folder: Path

    @property
    def about(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "about.json").read_bytes()))

    @property
    def bundle(self) -> Path:
        return self.folder / "code.tar"

    @property
    def log(self) -> OutputLog:
        return OutputLog(self.folder)

    def local_tensors(self, slot: int) -> Path:
        return self.folder / f"local-{slot}"


def record_of(home: AgentHome, job: str, name: str, recipe: CodeRecipe, bundle: Path) -> Record:
    """It is on disk before the code runs."""
    record = Record(home.own_code / job[:16])
    if not records_in(home, record.folder.name):
        record.folder.mkdir(parents=True, exist_ok=True)
        write_file(record.bundle, bundle.read_bytes())
        about = {
            "format": 1,
            "job": job,
            "name": printable(name, 100),
            "sha256": recipe.bundle.sha256,
            "command": [recipe.code.script, *recipe.code.args],
            "requirements": recipe.code.requirements,
            "ran_at": time.time(),
        }
        write_file(record.folder / "about.json", json.dumps(about, indent=2).encode())
        for old in records_in(home)[:-_KEPT_JOBS]:
            recent = (time.time() - p.stat().st_mtime < _STATE_SECONDS for p in old.folder.glob("state-*"))
            if not (any(old.folder.glob("local-*")) or any(recent)):  # nobody else has those
                delete(old.folder)
    return record


def records_in(home: AgentHome, pattern: str = CONTENTS["own-code"]) -> list[Record]:
    """The oldest first."""
    found = []
    for record in map(Record, named_like(home.own_code, pattern)):
        with contextlib.suppress(OSError, ValueError, KeyError):
            found.append((record.about["ran_at"], record))
    return [record for _, record in sorted(found)]
