"""Writes the scheduler's decisions into the registry. Every method blocks."""

import dataclasses
import math
import time
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from coordinator.driver.app_rounds import round_of
from coordinator.driver.scores import holdout_columns
from coordinator.jobs.model_states import Step
from coordinator.jobs.run import Run
from coordinator.registry import Registry
from coordinator.registry.tables import AssignmentRow, RoundRow
from coordinator.rounds.actions import Assign, Commit, Enqueue, RecordScores, Settle, Summarise
from coordinator.rounds.state import Assignment
from coordinator.states import Outcome
from potluck.job.recipe import Recipe


class Recorder:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def assign(self, action: Assign) -> None:
        self._registry.assignments.add([*map(_row, action.assignments)])

    def enqueue(self, action: Enqueue, answers: dict[str, Any], blobs: Collection[str]) -> None:
        """What the app was told goes in with the messages that followed from it."""
        rows = [
            {**_row(a), "message": a.message and dataclasses.asdict(a.message)} for a in action.assignments
        ]
        self._registry.apps.add(action.job, [{**rows[0], "answers": answers}, *rows[1:]], blobs)

    def summarise(self, run: Run, action: Summarise) -> RoundRow:
        round_ = round_of(run, action.round, self._registry.assignments.of_round(run.id, action.round))
        self._registry.apps.commit(round_, action.rounds)
        return round_

    def keep(self, arrivals: Sequence[dict[str, Any]]) -> None:
        """Each has an assignment's id, and its new columns."""
        received = {"outcome": Outcome.RECEIVED, "received_at": time.time()}
        self._registry.assignments.change([{**arrival, **received} for arrival in arrivals])

    def settle(self, action: Settle, traffic: Counter[str]) -> None:
        assignment, columns = action.assignment, {**traffic, **_ending(action)}
        if assignment.message:
            counted = assignment.round if action.outcome == Outcome.ACCEPTED else None
            self._registry.apps.end(assignment.id, {**columns, "counted_in": counted})
        else:
            self._registry.assignments.change([{"id": assignment.id, **columns}])

    def commit(self, run: Run, action: Commit, step: Step) -> RoundRow:
        assert step.checkpoint
        rows = self._registry.assignments.get(settled.assignment.id for settled in action.settled)
        accepted = [row for row in rows if row.id not in step.rejected]
        self._score(run, accepted, step)
        guessing_loss = recipe.guessing_loss if isinstance(recipe := run.prepared.recipe, Recipe) else None
        scored = run.tested or run.rules.holdout
        if run.rules.holdout:  # no late update can add to those rounds' scores any more
            self._registry.assignments.forget_counts(run.id, action.round - run.rules.round.max_staleness - 1)
        round_ = RoundRow(
            job_id=run.id,
            number=action.round,
            devices=len({row.device_id for row in accepted}),
            samples=sum(row.trained for row in accepted) if step.trained is None else step.trained,
            train_loss=None if run.hushed else step.train_loss,
            score_due=action.score_due,
            guessing=not (scored or run.hushed) and step.train_loss >= (guessing_loss or math.inf),
            short=run.rules.round.mode == "sync" and len(accepted) < run.rules.round.min_devices,
            bytes_up=sum(row.bytes_up for row in rows),
            bytes_down=sum(row.bytes_down for row in rows),
            bytes_data=sum(row.bytes_data for row in rows),
            bytes_uncompressed=2 * len(rows) * run.prepared.layout.travelling_bytes,
            seconds=action.seconds,
        )
        outcomes = [{"id": s.assignment.id, "counted_in": action.round, **_ending(s)} for s in action.settled]
        self._registry.rounds.commit(
            round_, step.checkpoint, step.log, outcomes, run.prepared.layout.snapshot_bytes
        )
        return round_

    def scores(self, run: Run, action: RecordScores, step: Step | None) -> None:
        self._score(run, self._registry.assignments.get(s.assignment.id for s in action.settled), step)
        for settled in action.settled:
            self.settle(settled, Counter())

    def _score(self, run: Run, accepted: list[AssignmentRow], step: Step | None) -> None:
        """Devices score the model that they start from, so their figures belong to the round before."""
        if step and step.scores:
            self._registry.rounds.score(run.id, accepted[0].round - 1, step.scores)
        for number in {row.round for row in accepted} if run.rules.holdout else ():
            earlier = [
                r
                for r in self._registry.assignments.of_round(run.id, number)
                if r.outcome == Outcome.ACCEPTED
            ]
            latest = {row.device_id: row for row in (*earlier, *accepted) if row.round == number}
            if rows := [row for row in latest.values() if row.holdout_samples]:
                self._registry.rounds.score(
                    run.id, number - 1, holdout_columns(run.spec, run.prepared.recipe, rows)
                )


def _row(assignment: Assignment) -> dict[str, Any]:
    return {
        "id": assignment.id,
        "job_id": assignment.job,
        "round": assignment.round,
        "device_id": assignment.worker.device,
        "slot": assignment.worker.slot,
        "shards": list(assignment.shards),
        "evaluate_only": assignment.evaluate_only,
    }


def _ending(action: Settle) -> dict[str, Any]:
    return {"outcome": action.outcome, "reason": action.reason, "ended_at": time.time()}
