"""Trains a model that Potluck builds, on data that Potluck reads."""

from __future__ import annotations

import time
from pathlib import Path

from pydantic import ValidationError

from edge_agent.worker.residuals import Carried
from edge_agent.worker.samples import Samples
from edge_agent.worker.trainer import Trainer
from potluck.files import write_file
from potluck.job.recipe import Recipe, noise_level
from potluck.memory import spare_memory
from potluck.models.layout import Weights
from potluck.privacy.accounting import Steps
from potluck.privacy.sampling import noise_on, round_of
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


class ModelTrainer(Trainer):
    def __init__(self, recipe: Recipe, engine: Engine, folder: Path) -> None:
        super().__init__(recipe, engine.layout, folder, engine.first_weights)
        self._recipe, self._engine, self._folder = recipe, engine, folder
        self._checked = folder in _PASSED
        self.price: Steps | None = None  # of its last round, with DP-SGD
        self._samples, self._optimizer = Samples(recipe, folder, self.notices), Carried(folder, "optimizer")
        try:
            self._fit = Fit.model_validate_json((folder / "fit.json").read_bytes())
        except (FileNotFoundError, ValidationError):
            self._fit = Fit()

    def quote(self, task: Train) -> Steps:
        return self._price(task.assignment, len(self._samples.for_task(task)[0]))

    def _price(self, assignment: Assignment, samples: int) -> Steps:
        """A round that is cut short costs as much, since the time that steps take hangs on the data."""
        assert self._recipe.privacy
        spec = self._plan(assignment).spec
        return round_of(
            spec, samples, noise_on(self._recipe.privacy, spec, samples, max(1, assignment.rounds))
        )

    def _work(self, task: Train, residual: Weights, go_on: GoOn) -> tuple[Report, Weights]:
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
        report = Report(samples=len(data))
        if held_out:
            report.holdout.CopyFrom(self._engine.evaluate(self.replica.weights, held_out, self._fit))
            if len(report.holdout.counts) > MESSAGE_BYTES // 2:  # as with very many classes
                report.holdout.metrics.update(merged_scores(recipe, [report.holdout]).all)
                report.holdout.counts = b""
        if assignment.evaluate_only:
            return report, {}

        self.price = self._price(assignment, len(data)) if noise_level(recipe) == "sample" else None
        state, started = self._optimizer.take(assignment.residual_from), time.monotonic()
        trained, changes, state = self._engine.train(
            self.replica.weights, data, self._plan(assignment), state, go_on, residual
        )
        report.train_seconds, report.train_loss = time.monotonic() - started, trained.loss
        report.steps, report.trained, report.completed = trained.steps, trained.samples, trained.completed
        self._remember(trained.fit)
        if state:
            self._optimizer.keep(assignment.id, state)
        return report, changes

    def save(self) -> None:
        super().save()
        self._optimizer.save()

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
            noise_multiplier=self.price.noise if self.price else None,
        )

    def _remember(self, fit: Fit) -> None:
        if fit != self._fit:
            self._fit = fit
            write_file(self._folder / "fit.json", fit.model_dump_json().encode())
            self.notices.append(f"memory is short, so training goes {fit}")
