"""Reads a job's data and cuts it into shards. This runs in a process of its own."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from potluck.data.dataset import Dataset
from potluck.data.loading import Facts
from potluck.data.shards import cut_shards
from potluck.data.spool import hold_out
from potluck.errors import PotluckError
from potluck.job.spec import JobSpec
from potluck.training.fitting import read_splits
from potluck.units import count
from protos.v1.worker_pb2 import Prepare

# Work is handed out in whole shards, so there are enough to suit devices of very unequal speed.
_SHARDS = 128
_SMALLEST_SHARD = 16


class Split(BaseModel):
    facts: Facts
    # Each shard's file, with its number of samples.
    shards: list[tuple[Path, int]] = []


class Prepared(BaseModel):
    splits: dict[str, Split] = {}
    notices: list[str] = []


def prepare(task: Prepare) -> Prepared:
    spec, folder = JobSpec.model_validate_json(task.settings), Path(task.folder)
    data, facts = read_splits(
        spec, {"train": [*map(Path, task.train)], "test": [*map(Path, task.test)]}, folder
    )
    if spec.evaluate.holdout and "train" in data:
        data["train"], data["test"] = hold_out(data["train"], spec.evaluate.holdout, spec.seed, folder)
        facts["test"] = facts["train"].model_copy(update={"skipped": 0})
        if not len(data["test"]):
            raise PotluckError("[evaluate] holdout leaves no sample to score on. Raise it, or add data.")
    if "train" in data and len(data["train"]) < 2 * task.fewest_devices:
        raise PotluckError(
            f"[data] train has {count(len(data['train']), 'sample')}, and each device needs 2. Add data."
        )
    prepared = Prepared(notices=list(_doubts(spec, data["train"], facts["train"])) if "train" in data else [])
    for split, part in data.items():
        at_least, most = 1, spec.evaluate.max_samples
        if split == "train":
            at_least, most = max(min(_SHARDS, len(part) // _SMALLEST_SHARD), task.fewest_devices), None
        prepared.splits[split] = Split(facts=facts[split].model_copy(update={"samples": len(part)}))
        for number, (content, samples) in enumerate(cut_shards(part, spec.seed, at_least, most)):
            (path := folder / f"{split}-{number}").write_bytes(content)
            prepared.splits[split].shards.append((path, samples))
    return prepared


def _doubts(spec: JobSpec, data: Dataset, facts: Facts) -> Iterator[str]:
    """What can be trained, but is seldom meant."""
    if spec.train.targets == "classes":
        present = len({label for chunk in data.chunks() for label in np.unique(chunk.y).tolist()})
        if present == 1:
            yield "all training samples are of one class. `edge-agent inspect` shows how the data is read"
        elif present > max(20, len(data) / 3):
            yield f'{len(data):,} samples have {present:,} classes. For regression, set [train] loss = "mse"'
        elif facts.classes > 3 * present and not facts.class_names:
            yield (
                f"the labels count as class numbers, so the model has {facts.classes:,} outputs for "
                f"{present} classes. To use them as names, list them in [data] classes"
            )
