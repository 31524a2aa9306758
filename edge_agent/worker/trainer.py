"""One job's model and data, kept loaded from round to round."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Callable

import torch

from edge_agent.worker import residuals
from edge_agent.worker.replica import Replica
from potluck.codecs.delta import changes_between, encode_delta, residual_of
from potluck.data.dataset import Dataset
from potluck.data.shards import read_shard
from potluck.data.sources import read_dataset
from potluck.errors import PotluckError
from potluck.files import hash_file, write_file
from potluck.job.recipe import Recipe
from potluck.models.layout import Layout
from potluck.training.batches import Batches
from potluck.training.loop import train
from potluck.training.model import model_for
from protos.v1.device_pb2 import Report
from protos.v1.worker_pb2 import Train


class Trainer:
    def __init__(self, recipe: Recipe, folder: Path, device: torch.device) -> None:
        self._recipe, self._folder, self._device = recipe, folder, device
        self._model = model_for(recipe).to(device)
        self._layout = Layout.of(self._model)
        self.replica = Replica(self._layout, folder)
        self._data: tuple[object, Batches] | None = None

    def run(self, task: Train, go_on: Callable[[float], bool]) -> Report:
        assignment, recipe, layout = task.assignment, self._recipe, self._layout
        data = self._load_data(task)
        layout.write(self._model, self.replica.weights)
        report = Report(samples=len(data), model_hash=self.replica.described.hash)

        # Read back, because a half-precision model starts from a rounded copy of the replica.
        start, started = layout.read(self._model), time.monotonic()
        trained = train(
            self._model, data, recipe.train, assignment.seed, assignment.config.get("proximal-mu", 0.0), go_on
        )
        report.train_seconds, report.train_loss = time.monotonic() - started, trained.loss
        report.steps, report.trained, report.completed = trained.steps, trained.samples, trained.completed

        changes = changes_between(layout, start, layout.read(self._model))
        del start
        for name, residual in residuals.carry_over(self._folder, assignment.residual_from).items():
            changes[name].add_(residual)
        compression, version = recipe.compression, assignment.model_version
        update = encode_delta(layout, changes, version, compression.codec, compression.ratio, assignment.seed)
        if recipe.keep_residual and compression.codec != "none":
            residuals.save(self._folder, assignment.id, residual_of(layout, changes, update, version))
        write_file(Path(task.output), update)
        return report

    def _load_data(self, task: Train) -> Batches:
        local = Path(task.local).stat() if task.local else None
        key = (local.st_mtime_ns, local.st_size) if local else tuple(task.shards)
        if self._data is None or self._data[0] != key:
            self._data = None
            data = (
                read_dataset(Path(task.local))
                if local
                else Dataset.joined([_shard(Path(p)) for p in task.shards])
            )
            if misfit := self._recipe.misfit(data.shape, data.classes):
                raise PotluckError(f"its data does not fit the model: {misfit}")
            self._data = key, Batches(data, self._device)
        return self._data[1]


def _shard(path: Path) -> Dataset:
    if hash_file(path) != path.name:
        path.unlink()
        raise OSError("a cached shard was damaged, and is fetched again")
    return read_shard(path)
