"""One job's model and data, kept loaded from round to round."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Callable

import torch

from edge_agent.worker import residuals
from edge_agent.worker.replica import Replica
from potluck.codecs.delta import changes_between, encode_delta, frame_delta, residual_of
from potluck.data.dataset import Dataset
from potluck.data.shards import read_shard
from potluck.data.sources import read_dataset
from potluck.errors import PotluckError
from potluck.files import hash_file, write_file
from potluck.job.recipe import Recipe
from potluck.models.layout import Layout
from potluck.training.batches import Batches
from potluck.training.evaluation import evaluate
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
        self._data: tuple[object, Batches, Batches | None] | None = None

    def run(self, task: Train, go_on: Callable[[float], bool]) -> Report:
        assignment, recipe, layout = task.assignment, self._recipe, self._layout
        data, held_out = self._load_data(task)
        layout.write(self._model, self.replica.weights)
        report = Report(samples=len(data), model_hash=self.replica.described.hash)
        if held_out:
            report.holdout.CopyFrom(evaluate(self._model, [held_out]))
        if assignment.evaluate_only:
            write_file(Path(task.output), frame_delta(assignment.model_version, []))
            return report
        work = (
            recipe.train.model_copy(update={"local_steps": assignment.steps})
            if assignment.steps
            else recipe.train
        )

        # Read back, because a half-precision model starts from a rounded copy of the replica.
        start, started = layout.read(self._model), time.monotonic()
        trained = train(
            self._model, data, work, assignment.seed, assignment.config.get("proximal-mu", 0.0), go_on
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

    def _load_data(self, task: Train) -> tuple[Batches, Batches | None]:
        local = Path(task.local).stat() if task.local else None
        key = (local.st_mtime_ns, local.st_size) if local else tuple(task.shards)
        if self._data is None or self._data[0] != key:
            self._data = None
            data = (
                read_dataset(Path(task.local))
                if local
                else Dataset.joined(_shards([Path(path) for path in task.shards]))
            )
            if misfit := self._recipe.misfit(data.shape, data.classes):
                raise PotluckError(f"its data does not fit the model: {misfit}")
            held_out = None
            if self._recipe.holdout:
                data, held = data.hold_out(self._recipe.holdout, self._recipe.seed)
                held_out = Batches(held, self._device)
            self._data = key, Batches(data, self._device), held_out
        return self._data[1:]


def _shards(paths: list[Path]) -> list[Dataset]:
    if damaged := [path for path in paths if hash_file(path) != path.name]:
        for path in damaged:
            path.unlink()
        raise OSError("cached data was damaged, and is fetched again")
    return [read_shard(path) for path in paths]
