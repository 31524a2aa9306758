"""A running script as its worker sees it: weights go in, and changes and a few numbers come out."""

from __future__ import annotations

import math
import time
from typing import Any, Callable, NamedTuple

import torch

from potluck.errors import Code, DivergedError, PotluckError
from potluck.job.code import Outline
from potluck.job.recipe import CodeRecipe
from potluck.memory import memory_limit
from potluck.models.layout import Weights
from potluck.own_code.outlines import held_as, layout_of
from potluck.own_code.process import Process
from potluck.tensor_bytes import bytes_of
from protos.v1.device_pb2 import Assignment, Report

_MOST_METRICS = 30
_NEARLY_ALL = 0.99  # of a round that was cut short, until a whole one has shown how long that is


class Outcome(NamedTuple):
    report: Report
    changes: Weights
    local: Weights
    took_share: bool = True


class Script:
    def __init__(self, recipe: CodeRecipe, process: Process) -> None:
        """Returns once the script has built its model."""
        self._recipe, self.process = recipe, process
        self.rounds_done, self._whole_polls, self._has_scored = 0, 0, False
        with process.talking():
            self.outline = Outline.model_validate(process.receive()[0]["outline"])
            self.layout = layout_of(self.outline)
            if sum(math.prod(tensor.shape) for tensor in self.outline.tensors.values()) > memory_limit() / 16:
                raise PotluckError("the model does not fit in memory", Code.OUT_OF_MEMORY)
            first = self._read()
        # Adding zero turns -0.0 into 0.0, as for any first model.
        self.first_weights = {
            n: first[n].add_(0.0 if e.dtype.is_floating_point else False)
            for n, e in self.layout.entries.items()
        }
        process.in_rounds = True
        process.watchdog.suspend()

    def run(
        self,
        assignment: Assignment,
        weights: Weights,
        residual: Weights,
        local: Weights,
        go_on: Callable[[float, float], bool],
    ) -> Outcome:
        """The changes are from `weights`, and include the residual. `local` is loaded too."""
        self.process.watchdog.resume()
        with self.process.talking():
            outcome = self._round(assignment, weights, residual, local, go_on)
            if not assignment.evaluate_only and (verdict := self.process.watchdog.overfull()):
                raise verdict
        if assignment.evaluate_only:  # it would go on to train, for nothing
            self.process.close()
        else:
            self.process.watchdog.suspend()
            self.rounds_done += 1
        if not math.isfinite(outcome.report.train_loss):
            raise DivergedError("the training loss is no longer finite")
        return outcome

    def _round(
        self,
        assignment: Assignment,
        weights: Weights,
        residual: Weights,
        local: Weights,
        go_on: Callable[[float, float], bool],
    ) -> Outcome:
        # A score is of the published model alone. So a script that scores gets its residual after that.
        added = {} if self._has_scored or not self.rounds_done else residual
        self._write("round", {**weights, **local}, added, **self._order(assignment))
        report, started, seconds = Report(), time.monotonic(), self._recipe.local_seconds
        while (message := self.process.receive()[0])["kind"] != "report":
            if message["kind"] == "score":
                self._has_scored, added = True, residual
                report.holdout.samples = message["samples"]
                report.holdout.metrics.update(dict(list(message["metrics"].items())[:_MOST_METRICS]))
                if assignment.evaluate_only:
                    return Outcome(report, {}, {})
                self._write("scored", {name: weights[name] for name in residual}, residual)
                started = time.monotonic()
            else:
                done = (
                    (time.monotonic() - started) / seconds
                    if seconds
                    else message["polls"] / (self._whole_polls or math.inf)
                )
                going = go_on(min(done, 1.0), math.nan) and not (seconds and done >= 1)
                self.process.channel.send("polled", stop=not going)
        after, report.train_seconds = self._read(), time.monotonic() - started
        if assignment.evaluate_only:
            return Outcome(report, {}, {})
        self._account(report, message)
        changes = {}
        for name, entry in self.layout.entries.items():
            if entry.role == "parameter":
                # A half-precision model starts from a rounded copy, and that rounding is no change.
                start = weights[name] + added[name] if name in added else weights[name]
                change = after.pop(name).sub_(start.to(getattr(torch, self.outline.tensors[name].dtype)))
                changes[name] = change.add_(residual[name]) if name in residual else change
            elif not (values := after.pop(name)).equal(weights[name]):
                changes[name] = values
        return Outcome(report, changes, after, bool(message["took_share"]))

    def _order(self, assignment: Assignment) -> dict[str, Any]:
        number = assignment.round
        return {
            "number": number,
            "total": max(assignment.rounds, number - assignment.evaluate_only),
            "config": {**self._recipe.code.config, **assignment.config},
            "proximal_mu": assignment.config.get("proximal-mu", 0.0),
            "seed": assignment.seed,
            "job_seed": self._recipe.seed,
            "shards": list(assignment.shards),
            "shard_count": self._recipe.shard_count,
        }

    def _account(self, report: Report, message: dict[str, Any]) -> None:
        """A script's steps are not seen. Its looks at `should_stop` stand for them, or else its samples."""
        polls, seconds = int(message["polls"]), self._recipe.local_seconds
        report.samples, report.train_loss = message["samples"], message["loss"]
        if not message["stopped"]:
            self._whole_polls, report.completed = polls, 1.0
        elif seconds:
            report.completed = min(1.0, report.train_seconds / seconds)
        else:
            report.completed = min(_NEARLY_ALL, polls / self._whole_polls if self._whole_polls else 1.0)
        report.trained = max(1, round(report.samples * report.completed))
        report.steps = max(1, polls) if seconds else report.trained

    def _write(self, kind: str, tensors: Weights, plus: Weights, **fields: Any) -> None:
        self.process.channel.send(kind, tensors=list(tensors), **fields)
        self.process.channel.stream(
            bytes_of(t + plus[name] if name in plus else t) for name, t in tensors.items()
        )

    def _read(self) -> Weights:
        tensors = {
            name: torch.empty(one.shape, dtype=held_as(one)) for name, one in self.outline.tensors.items()
        }
        self.process.channel.fill(map(bytes_of, tensors.values()))
        return tensors
