"""Refuses settings that do not suit a job's model or its task."""

from __future__ import annotations

from potluck.errors import PotluckError
from potluck.hub import Pretrained
from potluck.job.spec import JobSpec
from potluck.models.sources import ModelSource
from potluck.tasks import task_named
from potluck.text import suggest


def check_data_keys(spec: JobSpec, pretrained: Pretrained | None, reads_text: bool) -> None:
    data = spec.data
    if data.sequence_length and not reads_text:
        raise PotluckError("[data] sequence_length is for models that read text. Remove it.")
    if data.transform and reads_text:
        raise PotluckError(
            f"{spec.model} reads text, and [data] transform does not apply to that. Remove it."
        )
    if pretrained and (data.sequence_length or 0) > (pretrained.longest or 1 << 20):
        raise PotluckError(
            f"{spec.model} takes at most {pretrained.longest} tokens. Lower [data] sequence_length."
        )


def check_task(spec: JobSpec, name: str, writes_text: bool) -> None:
    task, data = task_named(name), spec.data
    if task.generates and not writes_text:
        raise PotluckError(
            f'{name} needs a model that writes text, such as "hf:HuggingFaceTB/SmolLM2-135M-Instruct".'
        )
    if spec.train.loss and spec.train.loss not in task.losses:
        raise PotluckError(
            f'[train] loss = "{spec.train.loss}" does not suit {name}. Remove it, or set `task`.'
        )
    for key, value in {
        "[data] classes": data.classes,
        "[train] class_weights": spec.train.class_weights,
    }.items():
        if value and task.form not in ("classes", "sets"):
            raise PotluckError(f"{key} does not apply to {name}. Remove it.")
    if "series" in task.takes and not (data.window and data.horizon):
        raise PotluckError(
            "a forecast needs [data] window, the rows that go in, and horizon, those that come out."
        )
    if "series" not in task.takes and (data.window or data.horizon or data.time or data.series):
        raise PotluckError(
            f"[data] window, horizon, time and series are for a forecast, not for {name}. Remove them."
        )
    known = ("loss", *task.metrics)
    if (metric := spec.evaluate.metric) and metric not in known and not ModelSource(spec.model).is_own:
        raise PotluckError(f'[evaluate] metric cannot be "{metric}" for {name}. {suggest(metric, known)}')
