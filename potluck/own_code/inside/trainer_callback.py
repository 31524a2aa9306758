"""`potluck.TrainerCallback`."""

from __future__ import annotations

import contextlib
import math
from typing import Any, Iterator

import torch
import transformers

from potluck.own_code.inside import link
from potluck.own_code.inside.rounds import Round, rounds
from potluck.own_code.inside.schedules import advance
from potluck.own_code.inside.tensors import Local

_NOT_SCORES = ("runtime", "samples_per_second", "steps_per_second", "model_preparation_time", "num_tokens")


class TrainerCallback(transformers.TrainerCallback):  # type: ignore[misc]
    """Spreads a Hugging Face Trainer's steps over the job's rounds. Run by hand, it does nothing."""

    def __init__(self, *, local: Local = ()) -> None:
        self._local = local
        self._rounds: Iterator[Round] | None = None
        self._round: Round
        self._began = self._logged = 0  # steps
        self._loss, self._ending, self._fresh = 0.0, False, False

    def on_init_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if link.current:  # the coordinator keeps the model
            args.save_strategy = type(args.save_strategy)("no")

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any, **parts: Any) -> None:
        if link.current:
            self._rounds = rounds(model, local=self._local)
            args.eval_on_start = args.eval_strategy != "no"
            self._begin(state, parts["lr_scheduler"])
            # Its sampler has a seed of its own, which would give each device and each start the same batches.
            sampler: Any = getattr(parts["train_dataloader"], "get_sampler", lambda: None)()
            if hasattr(sampler, "initial_seed"):
                sampler.initial_seed = torch.initial_seed()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not self._rounds:
            return
        due = self._due(state)
        self._fresh, self._ending = False, self._round.should_stop or state.global_step - self._began >= due
        control.should_log |= self._ending  # a log is the only way to the loss
        control.should_evaluate = self._ending and args.eval_on_start

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._rounds:
            control.should_evaluate = False

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **parts: Any) -> None:
        if not self._rounds or "loss" not in logs:
            return
        self._loss += float(logs["loss"]) * (state.global_step - self._logged)
        self._logged, steps = state.global_step, state.global_step - self._began
        if self._ending:
            samples = self._due(state) * args.train_batch_size * args.gradient_accumulation_steps
            if self._round.share == 1:
                samples = _length(parts["train_dataloader"]) or samples
            self._round.report(samples=samples, train_loss=self._loss / steps)
            self._begin(state, parts["lr_scheduler"])

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: dict[str, Any], **parts: Any) -> None:
        named = {name[len("eval_") :]: value for name, value in metrics.items() if name.startswith("eval_")}
        scores = {name: value for name, value in named.items() if not name.endswith(_NOT_SCORES)}
        if self._fresh and scores:
            self._fresh = False
            self._round.score(samples=_length(parts["eval_dataloader"]) or 1, **scores)

    def _begin(self, state: Any, scheduler: Any) -> None:
        assert self._rounds
        self._round, self._began, self._logged = next(self._rounds), state.global_step, state.global_step
        self._loss, self._ending, self._fresh = 0.0, False, True
        advance(scheduler, self._span(state)[0])

    def _due(self, state: Any) -> int:
        before, after = self._span(state)
        return max(1, math.ceil((after - before) * self._round.share))

    def _span(self, state: Any) -> tuple[int, int]:
        """The steps of the whole schedule that belong to this round."""
        number, total = self._round.number, max(self._round.total, self._round.number)
        return state.max_steps * (number - 1) // total, state.max_steps * number // total


def _length(loader: Any) -> int:
    with contextlib.suppress(TypeError, AttributeError):  # a stream has none
        return len(loader.dataset)
    return 0
