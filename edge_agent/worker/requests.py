"""Answers the agent."""

from __future__ import annotations

import contextlib
import gc
import time
from pathlib import Path
from typing import SupportsFloat

import torch

from edge_agent.worker.accelerator import choose_accelerator
from edge_agent.worker.self_tests import SELF_TESTS
from edge_agent.worker.trainer import Trainer
from potluck.allocator import give_back_freed_memory
from potluck.job.recipe import Recipe
from potluck.sandbox.admission import Engines
from potluck.training.devices import claim, empty_cache
from potluck.transport.worker import Parent
from protos.v1.worker_pb2 import Load, Probe, Progress, WorkerReply, WorkerRequest

_PROGRESS_SECONDS = 0.1
# After a restart, a replica this old costs a few deltas. Writing each one would wear out an SD card.
_REPLICA_SECONDS = 60.0


class Requests:
    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._engines = Engines(torch.device("cpu"))
        self._loaded: Load | None = None
        self._trainer: Trainer | None = None
        self._reported_at = 0.0

    def handle(self, request: WorkerRequest) -> WorkerReply:
        if request.HasField("probe"):
            return self._probe(request.probe)
        if request.self_test:
            return WorkerReply(text=SELF_TESTS[request.self_test](self._engines))
        if request.unload:
            self._unload()
            self._engines.release()
            return WorkerReply()
        if request.HasField("load") and request.load != self._loaded:
            self._unload()
            model, folder = request.load.model, Path(request.load.folder)
            self._trainer = Trainer(Recipe.parse(model.recipe), self._engines.open(model), folder)
            self._loaded = request.load
        if self._trainer is None:
            raise RuntimeError("the worker process was restarted in the middle of an assignment")
        if request.HasField("train"):
            claim(self._engines.device, self._engines.memory_limit)  # what is free changes with time
            reply = WorkerReply(report=self._trainer.run(request.train, self._go_on))
            reply.notices.extend(self._trainer.notices)
            self._trainer.notices.clear()
            return reply
        if request.HasField("export"):
            self._trainer.export(request.export)
        if request.HasField("sync"):
            self._trainer.replica.sync(request.sync)
        return WorkerReply(replica=self._trainer.replica.described)

    def finish(self) -> None:
        if self._trainer:
            # The round does not depend on these files, and what disk or memory is short now will be
            # reported by the next assignment. torch raises RuntimeError when it gets no memory.
            with contextlib.suppress(OSError, MemoryError, RuntimeError):
                self._trainer.keep_residual()
                self._trainer.replica.save(unless_within=_REPLICA_SECONDS)

    def save(self) -> None:
        if self._trainer:
            with contextlib.suppress(OSError):
                self._trainer.save()

    def _probe(self, probe: Probe) -> WorkerReply:
        torch.set_num_threads(probe.threads)
        probed = choose_accelerator(probe)
        device = torch.device(probed.chosen.id)
        self._engines = Engines(device, probe.gpu_memory)
        return WorkerReply(probed=probed)

    def _go_on(self, completed: float, loss: SupportsFloat) -> bool:
        if time.monotonic() - self._reported_at > _PROGRESS_SECONDS:
            self._reported_at = time.monotonic()
            self._parent.send(WorkerReply(progress=Progress(completed=completed, loss=float(loss))))
        return not self._parent.interrupted

    def _unload(self) -> None:
        if self._trainer:
            self.save()
            self._trainer = self._loaded = None
            gc.collect()
            give_back_freed_memory()
            empty_cache(self._engines.device)
