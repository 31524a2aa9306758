"""One job's model and data, kept loaded from round to round."""

from __future__ import annotations

import time
from pathlib import Path

from pydantic import ValidationError

from edge_agent.worker.replica import KeptReplica
from edge_agent.worker.residuals import Carried
from edge_agent.worker.samples import Samples
from potluck.codecs.delta import encode_delta, frame_delta, residual_of
from potluck.files import write_file
from potluck.job.recipe import Recipe
from potluck.memory import spare_memory
from potluck.models.layout import Weights
from potluck.training.engine import Engine
from potluck.training.exports import About
from potluck.training.loop import GoOn, Plan
from potluck.training.memory import DoesNotFitError, Fit, smallest_batch
from potluck.training.scoring import merged_scores
from potluck.transport.protocol import MESSAGE_BYTES
from protos.v1.device_pb2 import Assignment, Report
from protos.v1.worker_pb2 import Export, Train

# The jobs whose step this process has found right, so that those which take turns are checked once.
_PASSED: set[Path] = set()


class Trainer:
    def __init__(self, recipe: Recipe, engine: Engine, folder: Path) -> None:
        self._recipe, self._engine, self._folder = recipe, engine, folder
        self.notices: list[str] = []
        self._checked = folder in _PASSED
        self._sent: tuple[Assignment, Weights, bytes] | None = None
        self._samples = Samples(recipe, folder, self.notices)
        self.replica = KeptReplica(engine.layout, folder, engine.first_weights)
        self._residuals, self._optimizer = Carried(folder, "residual"), Carried(folder, "optimizer")
        try:
            self._fit = Fit.model_validate_json((folder / "fit.json").read_bytes())
        except (FileNotFoundError, ValidationError):
            self._fit = Fit()

    def run(self, task: Train, go_on: GoOn) -> Report:
        assignment, recipe, layout = task.assignment, self._recipe, self._engine.layout
        if task.after_kill:
            if not (tighter := self._fit.tighter(recipe.train.batch_size, smallest_batch(layout.entries))):
                raise DoesNotFitError
            self._remember(tighter)
        data, held_out = self._samples.for_task(task)
        if not self._checked:
            spare = spare_memory() if self._fit == Fit() else 0  # or it has run out before
            if notice := self._engine.check(self.replica.weights, data, spare):
                self.notices.append(notice)
            else:
                _PASSED.add(self._folder)
            self._checked = True
        report = Report(samples=len(data), model_hash=self.replica.described.hash)
        if held_out:
            report.holdout.CopyFrom(self._engine.evaluate(self.replica.weights, held_out, self._fit))
            if len(report.holdout.counts) > MESSAGE_BYTES // 2:  # as with very many classes
                report.holdout.metrics.update(merged_scores(recipe, [report.holdout]).all)
                report.holdout.counts = b""
        if assignment.evaluate_only:
            write_file(Path(task.output), frame_delta(assignment.model_version, []))
            return report

        residual = self._residuals.take(assignment.residual_from)
        state, started = self._optimizer.take(assignment.residual_from), time.monotonic()
        trained, changes, state = self._engine.train(
            self.replica.weights, data, self._plan(assignment), state, go_on, residual
        )
        report.train_seconds, report.train_loss = time.monotonic() - started, trained.loss
        report.steps, report.trained, report.completed = trained.steps, trained.samples, trained.completed
        self._remember(trained.fit)
        if state:
            self._optimizer.keep(assignment.id, state)

        compression, version = recipe.compression, assignment.model_version
        update = encode_delta(layout, changes, version, compression.codec, compression.ratio, assignment.seed)
        if recipe.keep_residual and compression.codec != "none":
            self._sent = assignment, changes, update
        write_file(Path(task.output), update, durable=False)
        return report

    def keep_residual(self) -> None:
        """Apart from `run`, so that it can happen while the update is on its way."""
        if self._sent:
            (assignment, changes, update), self._sent = self._sent, None
            residual = residual_of(self._engine.layout, changes, update, assignment.model_version)
            self._residuals.keep(assignment.id, residual)

    def save(self) -> None:
        """All that is only in memory."""
        for part in (self.replica, self._residuals, self._optimizer):
            part.save()

    def export(self, task: Export) -> None:
        about = About(round=self.replica.described.version, recipe=self._recipe, origin=task.origin)
        write_file(Path(task.output), self._engine.export(self.replica.weights, about, task.torchscript))

    def _plan(self, assignment: Assignment) -> Plan:
        spec, rounds = self._recipe.train, max(1, assignment.rounds, assignment.round)
        return Plan(
            spec=spec.in_steps(assignment.steps) if assignment.steps else spec,
            seed=assignment.seed,
            proximal_mu=assignment.config.get("proximal-mu", 0.0),
            progress=(max(0, assignment.round - 1) / rounds, assignment.round / rounds),
            fit=self._fit,
            offsets=self._samples.offsets,
        )

    def _remember(self, fit: Fit) -> None:
        if fit != self._fit:
            self._fit = fit
            write_file(self._folder / "fit.json", fit.model_dump_json().encode())
            self.notices.append(f"memory is short, so training goes {fit}")
