"""The data of one job, kept from round to round for as long as it stays the same."""

from __future__ import annotations

from pathlib import Path

from potluck.data.blocks import Blocks
from potluck.data.dataset import Dataset
from potluck.data.locating import fingerprint
from potluck.data.shards import read_shard
from potluck.errors import Code, PassingError, PotluckError
from potluck.files import hash_file
from potluck.job.recipe import Recipe
from potluck.training.reading import read_files
from protos.v1.worker_pb2 import Train


class Samples:
    def __init__(self, recipe: Recipe, folder: Path, notices: list[str]) -> None:
        self._recipe, self._folder, self._notices = recipe, folder, notices
        self._loaded: tuple[object, Blocks, Blocks | None] | None = None
        self._once_readable = False
        self.offsets: list[float] | None = None

    def for_task(self, task: Train) -> tuple[Blocks, Blocks | None]:
        """What to train on, and what is held out."""
        local, shards = [Path(path) for path in task.local], [Path(path) for path in task.shards]
        key = fingerprint(local) if local else shards
        if self._loaded is None or self._loaded[0] != key:
            self._loaded = None
            self._loaded = (key, *self._local(local)) if local else (key, _served(shards, task), None)
        return self._loaded[1:]

    def _local(self, paths: list[Path]) -> tuple[Blocks, Blocks | None]:
        try:
            read = read_files(paths, self._recipe, self._folder, self._recipe.holdout)
        except PotluckError as error:
            error.code = Code.UNREADABLE_DATA if error.code == Code.OTHER else error.code
            error.passing = error.passing or self._once_readable  # it may be half written
            raise
        self._once_readable, self.offsets = True, self._recipe.task.offsets(read.data.y)
        self._notices.extend(read.notices)
        return Blocks.of(read.data), Blocks.of(read.held_out) if read.held_out else None


def _served(paths: list[Path], task: Train) -> Blocks:
    def read(path: Path) -> Dataset:
        if hash_file(path) != path.name:
            for damaged in [other for other in paths if hash_file(other) != other.name]:
                damaged.unlink()
            raise PassingError("cached data was damaged, and is fetched again", Code.DAMAGED)
        return read_shard(path)

    return Blocks.of_shards(paths, task.shard_samples, read)
