"""The file that a peer keeps its model in, and goes on from."""

from __future__ import annotations

import logging
import re
from pathlib import Path
from typing import Sequence

from edge_agent.cli.gossip.job import Job
from potluck.errors import PotluckError
from potluck.files import move_aside, write_file
from potluck.inference import read_export
from potluck.training.exports import About

log = logging.getLogger(__name__)


class Output:
    def __init__(self, given: Path | None, job_name: str, peer_name: str) -> None:
        usual = re.sub(r"[^\w.-]+", "-", f"{job_name}-{peer_name}")[:120] + ".safetensors"
        self.path = given.expanduser() if given else Path(usual)
        if self.path.suffix.lower() not in (".safetensors", ".pt") or self.path.is_dir():
            raise PotluckError(f"--output takes a file that ends in .safetensors or .pt, not {self.path}.")
        if not self.path.parent.is_dir():
            raise PotluckError(f"--output: the folder {self.path.parent} does not exist. Make it first.")
        self._foreign = self.path.exists()

    def resume(self, job: Job, allow_code: Sequence[str]) -> int:
        """Loads an unfinished run of this same job, if that is what the file holds, and gives its round."""
        try:
            about, model, _ = read_export(self.path, allow_code)
        except PotluckError:
            return 0
        layout, saved = job.engine.layout, model.state_dict()
        alike = all(name in saved and saved[name].shape == e.shape for name, e in layout.entries.items())
        if not alike or about.recipe != job.recipe:
            log.warning("starting afresh, since %s was trained with other settings", self.path)
        elif about.round >= job.spec.rounds:
            log.warning("starting afresh, since %s is finished; to go on from it, raise rounds", self.path)
        else:
            layout.write(job.model, saved)
            self._foreign = False
            log.info("going on from round %d in %s", about.round, self.path)
            return about.round
        return 0

    def write(self, job: Job, rounds: int) -> None:
        about, weights = About(round=rounds, recipe=job.recipe), job.engine.layout.read(job.model)
        content = job.engine.export(weights, about, self.path.suffix.lower() == ".pt")
        if self._foreign and self.path.exists():
            move_aside(self.path)
        self._foreign = False
        write_file(self.path, content)
