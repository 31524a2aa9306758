"""Answers the agent."""

from __future__ import annotations

import gc
import time
from pathlib import Path

import torch

from edge_agent.worker.accelerator import choose_accelerator
from edge_agent.worker.trainer import Trainer
from potluck.job.recipe import Recipe
from potluck.transport.worker import Parent
from protos.v1.worker_pb2 import Load, WorkerReply, WorkerRequest

_PROGRESS_SECONDS = 0.1


class Requests:
    def __init__(self, parent: Parent) -> None:
        self._parent = parent
        self._device = torch.device("cpu")
        self._loaded: Load | None = None
        self._trainer: Trainer | None = None
        self._reported_at = 0.0

    def handle(self, request: WorkerRequest) -> WorkerReply:
        if request.HasField("probe"):
            torch.set_num_threads(request.probe.threads)
            probed = choose_accelerator(request.probe)
            self._device = torch.device(probed.chosen.id)
            return WorkerReply(probed=probed)
        if request.unload:
            self._unload()
            return WorkerReply()
        if request.HasField("load") and request.load != self._loaded:
            self._unload()
            self._trainer = Trainer(
                Recipe.parse(request.load.recipe), Path(request.load.folder), self._device
            )
            self._loaded = request.load
        if self._trainer is None:
            raise RuntimeError("the worker process was restarted in the middle of an assignment")
        if request.HasField("train"):
            return WorkerReply(report=self._trainer.run(request.train, self._go_on))
        if request.HasField("sync"):
            self._trainer.replica.sync(request.sync)
        return WorkerReply(replica=self._trainer.replica.described)

    def _go_on(self, completed: float) -> bool:
        if time.monotonic() - self._reported_at > _PROGRESS_SECONDS:
            self._reported_at = time.monotonic()
            self._parent.send(WorkerReply(progress=completed))
        return not self._parent.interrupted

    def _unload(self) -> None:
        if self._trainer:
            self._trainer = self._loaded = None
            gc.collect()
            if self._device.type == "cuda":
                torch.cuda.empty_cache()
