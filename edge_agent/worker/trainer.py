"""One job on one device, from round to round: its replica, its residual, and the updates that it sends."""

from __future__ import annotations

import math
import secrets
from pathlib import Path
from typing import Callable

from edge_agent.worker.replica import KeptReplica
from edge_agent.worker.residuals import Carried
from potluck.codecs.delta import add_changes, encode_delta, frame_delta, residual_of
from potluck.codecs.projection import half_of, projection_for
from potluck.errors import DivergedError
from potluck.files import write_file
from potluck.job.recipe import AnyRecipe, is_secure
from potluck.models.layout import Layout, Weights
from potluck.secure.figures import figures_of, weight_of
from potluck.secure.vectors import Vector, dump_vector
from potluck.training.loop import GoOn
from protos.v1.device_pb2 import Assignment, Report
from protos.v1.worker_pb2 import Export, Train


class Trainer:
    """A subclass has the training itself."""

    def __init__(
        self, recipe: AnyRecipe, layout: Layout, folder: Path, first_weights: Callable[[], Weights]
    ) -> None:
        self._terms, self.layout = recipe, layout
        self.notices: list[str] = []
        self.replica = KeptReplica(layout, folder, first_weights)
        self._residuals = Carried(folder, "residual")
        self._sent: tuple[Assignment, Weights, bytes] | None = None

    def run(self, task: Train, go_on: GoOn) -> Report:
        assignment, codec = task.assignment, self._terms.compression
        if self._terms.privacy:
            # If a round came again with the same updates but for one, the two sums would give that one away.
            assignment.seed = secrets.randbits(32)
        residual = {} if assignment.evaluate_only else self._residuals.take(assignment.residual_from)
        residual = half_of(residual) if is_secure(self._terms) else residual
        report, changes = self._work(task, residual, go_on)
        report.model_hash, version = self.replica.described.hash, assignment.model_version
        if is_secure(self._terms):
            add_changes(changes, residual.items(), 1.0)
            update = dump_vector(self._values(task, report, changes))
        elif assignment.evaluate_only:
            update = frame_delta(version, [])
        else:
            update = encode_delta(self.layout, changes, version, codec.codec, codec.ratio, assignment.seed)
            if self._terms.keep_residual and codec.codec != "none":
                self._sent = assignment, changes, update
        write_file(Path(task.output), update, durable=False)
        return report

    def _values(self, task: Train, report: Report, changes: Weights) -> Vector:
        if not math.isfinite(report.train_loss + report.holdout.loss):  # the coordinator could not tell
            raise DivergedError("its loss is not finite")
        figures = figures_of(report, self._terms)
        if task.assignment.evaluate_only:
            return figures
        projection = projection_for(self.layout, self._terms, Path(task.guide) if task.guide else None)
        vector = projection.encode(changes, self.replica.weights, weight_of(report, self._terms))
        if self._terms.keep_residual:
            self._sent = task.assignment, changes, frame_delta(task.assignment.model_version, [])
        return {**vector, **figures}

    def keep_residual(self) -> None:
        """Apart from `run`, so that it can happen while the update is on its way."""
        if self._sent:
            (assignment, changes, update), self._sent = self._sent, None
            self._residuals.keep(
                assignment.id, residual_of(self.layout, changes, update, assignment.model_version)
            )

    def save(self) -> None:
        """All that is only in memory."""
        self.replica.save()
        self._residuals.save()

    def close(self) -> None:
        """Ends what runs outside this process."""

    def export(self, task: Export) -> None:
        raise NotImplementedError

    def _work(self, task: Train, residual: Weights, go_on: GoOn) -> tuple[Report, Weights]:
        """The changes are from the replica, and include the residual."""
        raise NotImplementedError
