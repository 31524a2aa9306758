"""Answers the agent."""

from __future__ import annotations

import contextlib
import functools
import gc
import time
from pathlib import Path
from typing import SupportsFloat

import torch

from edge_agent.worker.accelerator import choose_accelerator
from edge_agent.worker.app_trainer import AppTrainer
from edge_agent.worker.model_trainer import ModelTrainer
from edge_agent.worker.residuals import same_terms, start_afresh
from edge_agent.worker.script_trainer import ScriptTrainer, start_code
from edge_agent.worker.self_tests import SELF_TESTS
from edge_agent.worker.trainer import Trainer
from potluck.allocator import give_back_freed_memory
from potluck.job.recipe import CodeRecipe, parse_recipe
from potluck.memory import memory_limit, spare_memory
from potluck.own_code.outlines import layout_of
from potluck.sandbox.admission import Engines
from potluck.training.devices import claim, empty_cache
from potluck.transport.worker import Parent
from protos.v1.worker_pb2 import Load, Probe, Progress, WorkerReply, WorkerRequest

_PROGRESS_SECONDS = 0.1
# After a restart, a replica this old costs a few deltas. Writing each one would wear out an SD card.
_REPLICA_SECONDS = 60.0
_MOST_JOBS, _AMPLE = 4, 0.3


class Requests:
    def __init__(self, parent: Parent) -> None:
        self._parent, self._probed = parent, Probe()
        self._engines = Engines(torch.device("cpu"))
        self._jobs: dict[
            str, tuple[Load, Trainer | AppTrainer]
        ] = {}  # by folder; the last is the one at work
        self._trainer: Trainer | AppTrainer | None = None
        self._reported_at = 0.0

    def handle(self, request: WorkerRequest) -> WorkerReply:
        if request.HasField("probe"):
            return self._probe(request.probe)
        if request.self_test:
            return WorkerReply(text=SELF_TESTS[request.self_test](self._engines))
        if request.HasField("unload"):
            self._unload([request.unload.folder] if request.unload.folder else list(self._jobs))
            if not self._jobs:
                self._engines.release()
            return WorkerReply()
        if request.HasField("load"):
            self._load(request.load)
        if self._trainer is None:
            raise RuntimeError("the worker process was restarted in the middle of an assignment")
        if isinstance(self._trainer, AppTrainer):
            if request.HasField("train"):
                return WorkerReply(report=self._trainer.run(request.train))
            return WorkerReply(replica=self._trainer.described)
        if request.HasField("quote") and isinstance(self._trainer, ModelTrainer):
            return WorkerReply(price=self._trainer.quote(request.quote).model_dump_json())
        if request.HasField("train"):
            claim(self._engines.device, self._engines.memory_limit)  # what is free changes with time
            reply = WorkerReply(report=self._trainer.run(request.train, self._go_on))
            if isinstance(self._trainer, ModelTrainer) and self._trainer.price:
                reply.price = self._trainer.price.model_dump_json()
            reply.notices.extend(self._trainer.notices)
            self._trainer.notices.clear()
            return reply
        if request.HasField("export"):
            self._trainer.export(request.export)
        if request.HasField("sync"):
            self._trainer.replica.sync(request.sync)
        return WorkerReply(replica=self._trainer.replica.described)

    def finish(self) -> None:
        if isinstance(self._trainer, Trainer):
            # The round does not depend on these files, and what disk or memory is short now will be
            # reported by the next assignment. torch raises RuntimeError when it gets no memory.
            with contextlib.suppress(OSError, MemoryError, RuntimeError):
                self._trainer.keep_residual()
                self._trainer.replica.save(unless_within=_REPLICA_SECONDS)

    def end(self) -> None:
        for _, trainer in list(self._jobs.values()):
            _put_away(trainer)

    def _load(self, load: Load) -> None:
        self._trainer = None
        if not same_terms(folder := Path(load.folder), terms := parse_recipe(load.model.recipe)):
            self._unload([load.folder])
            start_afresh(folder, terms)
        before, kept = self._jobs.get(load.folder, (None, None))
        if isinstance(kept, (ScriptTrainer, AppTrainer)) and isinstance(
            recipe := parse_recipe(load.model.recipe), CodeRecipe
        ):
            try:
                kept.load(recipe, load)
            finally:  # it was built for a first model that the job has not taken
                if isinstance(kept, Trainer) and recipe.outline and kept.layout != layout_of(recipe.outline):
                    self._unload([load.folder])
        elif before != load:
            self._unload([load.folder])
        if load.folder not in self._jobs:
            self._make_room()
            self._jobs[load.folder] = load, self._open(load)
        self._jobs[load.folder] = self._jobs.pop(load.folder)
        self._trainer = self._jobs[load.folder][1]

    def _open(self, load: Load) -> Trainer | AppTrainer:
        if isinstance(recipe := parse_recipe(load.model.recipe), CodeRecipe):
            start = functools.partial(
                start_code, probe=self._probed, abandoned=lambda: self._parent.abandoned
            )
            return (AppTrainer if recipe.app else ScriptTrainer)(recipe, load, start)
        return ModelTrainer(recipe, self._engines.open(load.model), Path(load.folder))

    def _make_room(self) -> None:
        """Jobs that take turns stay loaded while memory is ample. All TorchScript shares one sandbox."""
        self._unload(
            [
                folder
                for folder, (load, one) in self._jobs.items()
                if load.model.script and isinstance(one, ModelTrainer)
            ]
        )
        while self._jobs and (len(self._jobs) >= _MOST_JOBS or _share_in_use(self._engines.device) > _AMPLE):
            self._unload([next(iter(self._jobs))])

    def _unload(self, folders: list[str]) -> None:
        if not (folders := [folder for folder in folders if folder in self._jobs]):
            return
        self._trainer = None
        for folder in folders:
            _put_away(self._jobs.pop(folder)[1])
        gc.collect()
        give_back_freed_memory()
        empty_cache(self._engines.device)

    def _probe(self, probe: Probe) -> WorkerReply:
        torch.set_num_threads(probe.threads)
        probed = choose_accelerator(probe)
        self._engines = Engines(torch.device(probed.chosen.id), probe.gpu_memory)
        self._probed = Probe(accelerator=probed.chosen.id, threads=probe.threads, gpu_memory=probe.gpu_memory)
        return WorkerReply(probed=probed)

    def _go_on(self, completed: float, loss: SupportsFloat) -> bool:
        if time.monotonic() - self._reported_at > _PROGRESS_SECONDS:
            self._reported_at = time.monotonic()
            self._parent.send(WorkerReply(progress=Progress(completed=completed, loss=float(loss))))
        return not self._parent.interrupted


def _put_away(trainer: Trainer | AppTrainer) -> None:
    trainer.close()
    if isinstance(trainer, Trainer):
        with contextlib.suppress(OSError):
            trainer.save()


def _share_in_use(device: torch.device) -> float:
    """Of main memory or the GPU's, whichever is fuller."""
    free, total = torch.cuda.mem_get_info(device) if device.type == "cuda" else (1, 1)
    return 1 - min(spare_memory() / memory_limit(), free / total)
