"""`potluck.LightningCallback`."""

from __future__ import annotations

import importlib
import math
import re
import sys
from typing import Any, Iterator

import torch

from potluck.errors import PotluckError
from potluck.own_code.inside import link
from potluck.own_code.inside.rounds import Round, rounds
from potluck.own_code.inside.schedules import advance
from potluck.own_code.inside.tensors import Local

# It has two names, and a Trainer takes only callbacks of its own.
_PACKAGE = "pytorch_lightning" if "pytorch_lightning" in sys.modules else "lightning.pytorch"
_Callback: Any = importlib.import_module(_PACKAGE).Callback
_batch_size: Any = importlib.import_module(f"{_PACKAGE}.utilities.data").extract_batch_size


class LightningCallback(_Callback):  # type: ignore[misc]
    """An epoch is a round, and validation scores the fleet's weights. Run by hand, it does nothing."""

    def __init__(self, *, local: Local = ()) -> None:
        self._local = local
        self._rounds: Iterator[Round] | None = None
        self._round: Round
        self._batches = self._samples = self._validated = 0
        self._loss: Any = 0.0
        self._fresh = self._ended = False

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        """Before the optimisers are made, since a schedule may ask the Trainer for its length."""
        if link.current and stage == "fit":
            trainer.fit_loop.max_epochs, trainer.num_sanity_val_steps = link.current.rounds, math.inf
            trainer.check_val_every_n_epoch = 1

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        if link.current:
            self._rounds = rounds(module, local=self._local)
            self._round, self._fresh = next(self._rounds), True

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if self._rounds:  # a round may be tried again, or the job be made longer
            trainer.fit_loop.max_epochs = trainer.fit_loop.epoch_loop.max_steps = -1

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        if self._rounds:
            self._batches, self._samples, self._loss, self._fresh, self._ended = 0, 0, 0.0, False, False
            trainer.val_check_batch = trainer.num_training_batches
            steps = trainer.num_training_batches / trainer.accumulate_grad_batches
            for config in trainer.lr_scheduler_configs:
                each = 1 if config.interval == "epoch" else math.ceil(steps) if math.isfinite(steps) else 0
                advance(config.scheduler, (self._round.number - 1) * each // config.frequency)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int) -> None:
        if not self._rounds:
            return
        size, loss = _batch_size(batch), outputs.get("loss") if isinstance(outputs, dict) else outputs
        if loss is None:  # as with manual optimisation
            loss = next((value for name, value in trainer.callback_metrics.items() if "loss" in name), None)
        else:
            loss = loss * (trainer.accumulate_grad_batches if module.automatic_optimization else 1)
        if loss is not None:
            self._loss, self._samples = self._loss + loss.detach() * size, self._samples + size
        self._batches += 1
        if self._round.should_stop or self._batches >= self._round.share * trainer.num_training_batches:
            trainer.fit_loop.epoch_loop.batch_progress.is_last_batch = self._ended = True
            trainer.val_check_batch = index + 1

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        self._validated = 0
        if self._rounds and not trainer.sanity_checking and (self._ended or trainer.is_last_batch):
            with torch.inference_mode(False):
                self._exchange(trainer)

    def on_validation_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, *_: Any) -> None:
        self._validated += _batch_size(batch) if self._rounds else 0

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        named = (
            (re.fullmatch(r"val(?:id|idation)?[_/](\w+)", n), v) for n, v in trainer.callback_metrics.items()
        )
        scores = {{"acc": "accuracy"}.get(name[1], name[1]): value for name, value in named if name}
        if self._fresh and scores and self._validated:
            self._round.score(samples=self._validated, **scores)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if self._rounds and not self._fresh:
            self._exchange(trainer)

    def _exchange(self, trainer: Any) -> None:
        assert self._rounds
        if not self._samples:
            raise PotluckError('training_step must return its loss, or log one with "loss" in its name.')
        planned = self._round.share * trainer.num_training_batches  # of which it may have been stopped short
        whole = max(1.0, planned / self._batches) if math.isfinite(planned) else 1.0
        self._round.report(samples=round(whole * self._samples), train_loss=self._loss / self._samples)
        self._round, self._fresh = next(self._rounds), True
