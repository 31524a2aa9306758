"""Trains by an owner's script, which stays running from round to round."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path
from typing import Callable

import torch

from edge_agent.code_records import Record
from edge_agent.worker.trainer import Trainer
from potluck.errors import Code, MalformedError, PotluckError
from potluck.files import delete, replacing, write_file
from potluck.job.recipe import CodeRecipe
from potluck.models.layout import Weights
from potluck.models.weights import load_weights, weight_pieces
from potluck.own_code import outlines
from potluck.own_code.consent import sandbox_for
from potluck.own_code.process import Machine, Process
from potluck.own_code.script import Script
from potluck.own_code.watchdog import limits_for
from potluck.own_code.workplace import prepare
from potluck.training.loop import GoOn
from protos.v1.device_pb2 import Report
from protos.v1.worker_pb2 import Export, Load, Places, Probe, Train


def start_code(recipe: CodeRecipe, load: Load, probe: Probe, abandoned: Callable[[], bool]) -> Process:
    places, record = load.places, Record(Path(load.places.record))
    sandbox, data = sandbox_for(recipe.code, load.model.trust), [*map(Path, places.data)]
    place = prepare(
        recipe, Path(load.model.script), data, Path(places.running), Path(places.environments), places.linked
    )
    limits = limits_for(recipe, places.scratch_bytes)
    machine = Machine(sandbox, probe.accelerator, probe.threads, probe.gpu_memory, limits)
    with contextlib.suppress(OSError):
        record.log.write(
            f"-- {time.strftime('%Y-%m-%d %H:%M:%S')}: started in {sandbox or 'no sandbox'}\n".encode()
        )
    host = "potluck.flower.client" if recipe.app else ""
    return Process(recipe, place, machine, places.rounds, record.log.write, abandoned, host)


class ScriptTrainer(Trainer):
    def __init__(self, recipe: CodeRecipe, load: Load, start: Callable[[CodeRecipe, Load], Process]) -> None:
        self._start = start
        self._script: Script | None = None
        self._places, self._started_with = Places(), recipe
        self.load(recipe, load)
        outline = recipe.outline or self._running.outline
        first: Weights = self._script.first_weights if self._script else {}
        layout = outlines.layout_of(outline)

        def first_weights() -> Weights:
            return {
                n: first.pop(n) if n in first else torch.zeros(e.shape, dtype=e.dtype)
                for n, e in layout.entries.items()
            }

        super().__init__(recipe, layout, Path(load.folder), first_weights)
        first.clear()

    def load(self, recipe: CodeRecipe, load: Load) -> None:
        """Before each assignment. The script starts again if it has ended, or has other data or settings."""
        self._recipe, self._load, self._terms = recipe, load, recipe
        if not load.HasField("places"):
            return
        try:
            then = self._places, self._started_with.code, self._started_with.local_seconds
            same = then == (load.places, recipe.code, recipe.local_seconds)
            if not (self._script and self._script.process.running and same):
                self.close()
                self._places, self._started_with = load.places, recipe
                self._script = Script(recipe, self._start(recipe, load))
            if recipe.outline:
                outlines.require_same(recipe.outline, self._script.outline)
        except BaseException:
            self.close()
            raise

    def run(self, task: Train, go_on: GoOn) -> Report:
        if not task.assignment.round:
            outlines.write_first_model(Path(task.output), self._running.outline, self.replica.weights)
            return Report()
        try:
            return super().run(task, go_on)
        except PotluckError as error:
            # One that has trained and then ended well has used up its own count of steps, as a Trainer does
            # when a round comes twice.
            if not (error.passing and error.code == Code.SCRIPT_EXITED and not error.numbers[0]):
                raise
        self.load(self._recipe, self._load)
        return super().run(task, go_on)

    def close(self) -> None:
        if self._script:
            self._script.process.close()
        if self._places.running:
            with contextlib.suppress(OSError):
                delete(Path(self._places.running))
        self._script = None

    def export(self, task: Export) -> None:
        weights = {**_saved(Path(task.local_tensors)), **self.replica.weights}
        content = outlines.export_weights(
            self._recipe, weights, self.replica.described.version, task.origin, task.torchscript
        )
        write_file(Path(task.output), content)

    @property
    def _running(self) -> Script:
        assert self._script
        return self._script

    def _work(self, task: Train, residual: Weights, go_on: GoOn) -> tuple[Report, Weights]:
        script, file = self._running, Record(Path(self._places.record)).local_tensors(self._places.slot)
        fresh = not script.rounds_done
        local: Weights = {}
        script.first_weights.clear()
        if fresh:
            forms = {
                n: (t.shape, outlines.held_as(t))
                for n, t in script.outline.tensors.items()
                if t.role == "local"
            }
            local = {n: t for n, t in _saved(file).items() if forms.get(n) == (list(t.shape), t.dtype)}
        try:
            outcome = script.run(task.assignment, self.replica.weights, residual, local, go_on)
        except PotluckError as error:
            self.close()
            # What has worked may work again, after a restart.
            error.passing |= not fresh and error.code in (Code.SCRIPT_RAISED, Code.SCRIPT_EXITED)
            raise
        if not script.process.running:
            self.close()
        if fresh and self._recipe.served and not outcome.took_share:
            self.notices.append(
                "the script does not use round.indices, so every device trains on all of the data"
            )
        if outcome.local and not any(tensor.isnan().any() for tensor in outcome.local.values()):
            with replacing(file) as opened:
                opened.writelines(weight_pieces(outcome.local))
        return outcome.report, outcome.changes


def _saved(path: Path) -> Weights:
    try:
        return load_weights(path)
    except FileNotFoundError:
        return {}
    except MalformedError as error:
        raise PotluckError(
            f"{error}. It has this device's own part of the model. Delete it to start that afresh."
        ) from None
