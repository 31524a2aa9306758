"""What it means for a job that a blob is missing or damaged, and what its owner can do."""

import enum
from collections.abc import Collection
from typing import NamedTuple

from coordinator.registry import Registry
from coordinator.registry.jobs import Use
from coordinator.states import JobState
from coordinator.storage.blobs import LostBlobError, Store
from potluck.errors import DamagedError

_KINDS = {
    "train": "a shard of the training data",
    "test": "a shard of the test data",
    "test_file": "a file of the test data",
    "train_manifest": "the list of training shards",
    "test_manifest": "the list of test shards",
    "model": "the TorchScript file",
    "code": "the script's files",
    "weights": "the file of starting weights",
    "recipe": "the recipe",
    "layout": "the list of tensors",
    "master": "the model",
    "published": "the devices' model",
    "strategy_state": "the strategy's state",
    "delta": "the delta",
    "guide": "the guide",
    "update": "an update",
    "logged": "an update",
    "message": "a message",
    "reply": "a device's reply",
    "files": "the archive of the files",
    "log": "the output",
}
_OF_STATES, _OF_STEPS = ("master", "published", "strategy_state"), ("delta", "logged")


class Harm(enum.IntEnum):
    NONE = 0  # something else serves as well, or the job is cancelled
    LOSS = 1  # an earlier model can no longer be exported
    STOP = 2  # the job cannot go on


class Damage(NamedTuple):
    digest: str
    job: str
    job_name: str
    harm: Harm
    message: str


def assess(registry: Registry, store: Store, lost: Collection[str]) -> list[Damage]:
    """The worst first. A blob that the registry no longer names has none. This blocks."""
    found = [_damage(use, store.name) for use in registry.jobs.uses(lost)] if lost else []
    return sorted(found, key=lambda damage: (-damage.harm, damage.digest))


def damage_to(job: str, error: LostBlobError, registry: Registry, store: Store) -> Damage:
    own = (damage for damage in assess(registry, store, [error.digest]) if damage.job == job)
    return next(own, Damage(error.digest, job, "", Harm.NONE, f"{error}."))


def explained(job: str, error: LostBlobError, registry: Registry, store: Store) -> DamagedError:
    return DamagedError(damage_to(job, error, registry, store).message)


def _damage(use: Use, store: str) -> Damage:
    job, harm = use.job, Harm.STOP
    # What led to the latest whole state, or to an earlier one, is not needed to go on.
    earlier = use.round is not None and use.round < use.whole + (use.kind in _OF_STEPS)
    if job.state == JobState.CANCELLED or use.kind in ("update", "guide"):
        harm = Harm.NONE
    elif use.kind in ("files", "log"):
        harm = Harm.LOSS
    elif earlier:
        harm = Harm.LOSS if use.kind in ("master", "strategy_state", "logged") else Harm.NONE
    elif use.kind == "weights" and job.layout:  # the first model has been built from them
        harm = Harm.NONE
    what = _KINDS[use.kind] + ("" if use.round is None else f" of round {use.round}")
    remedy = "Copy it back from `blobs/` in a backup"
    if harm == Harm.STOP:
        remedy += "" if job.state == JobState.FINISHED else f" and run `coordinator resume {job.id[:8]}`"
        remedy += ", or cancel the job and submit it again"
        if use.kind in (*_OF_STATES, *_OF_STEPS) and use.round:
            number = use.round - (use.kind in ("master", "logged"))
            remedy += f", with `[model] weights` from `coordinator export {job.id[:8]} --round {number}`"
    message = f'{what} of the job "{job.name}" is missing or damaged: {store}/{use.digest}. {remedy}.'
    return Damage(use.digest, job.id, job.name, harm, message)
