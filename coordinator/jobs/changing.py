"""Which settings of a job can change once it exists, and what follows for its recipe."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from coordinator.jobs.grid import set_key
from coordinator.jobs.recipes import suited_to_strategy
from coordinator.jobs.run import Model, Run
from coordinator.registry import Registry
from coordinator.registry.tables import ChangeRow
from coordinator.storage.blobs import Hold
from potluck.errors import PotluckError
from potluck.job.limits import check_shape, check_values
from potluck.job.parsing import parse_spec
from potluck.job.recipe import AnyRecipe, CodeRecipe
from potluck.job.spec import JobSpec
from potluck.privacy.sampling import check_coverable
from potluck.text import printable

_AMOUNTS = ("local_epochs", "local_steps", "local_seconds")
_OF_TRAINING = (
    *("lr", "head_lr", "momentum", "weight_decay", "batch_size", "clip_grad_norm"),
    *("schedule", "warmup", "precision", *_AMOUNTS),
)
_FREE = (
    "rounds",
    *(f"train.{key}" for key in _OF_TRAINING),
    *(f"round.{key}" for key in ("buffer", "min_devices", "max_devices", "quorum", "deadline", "every")),
    *("round.max_staleness", "compression.codec", "compression.ratio", "evaluate.every", "evaluate.patience"),
    *("strategy.args", "code.config", "code.timeout"),
)
_NEW_JOB = 'Start a new job from this one, with [model] weights = "job:{}".'
_WHY_NOT = {
    "name": "commands and exports know the job by it",
    "seed": "its first model and its held-out data follow from it",
    "task": "its model was built for that task",
    "model": "its model has been built",
    "data": "its model was built for that data",
    "train.optimizer": "devices keep their optimiser's state",
    "train.keep_optimizer": "devices keep their optimiser's state",
    "train": "its losses could no longer be compared",
    "round": "updates are under way that count on it",
    "strategy": "the strategy's state belongs to it",
    "evaluate": "its scores could no longer be compared",
    "privacy": "volunteers have trained under those terms",
    "code": "volunteers have been shown that code",
}


@dataclass
class Change:
    """It travels with its event. `first` is None until the registry has it."""

    keys: dict[str, Any]
    before: Run
    after: Run
    first: int | None = None

    def record(self, registry: Registry, first: int, **columns: Any) -> Run:
        """Gives the run from now on. This blocks, and may be repeated."""
        before, after = self.before, self.after
        row = ChangeRow(
            job_id=before.id, place=len(before.earlier), round=first, keys=self.keys, **_stored(before)
        )
        registry.jobs.change(row, {**_stored(after), **columns})
        self.first = first
        return before.followed_by(after, first)


def changed_spec(before: JobSpec, keys: Mapping[str, Any]) -> JobSpec:
    """None for a value takes its key away."""
    if before.is_app:
        raise PotluckError("a Flower app decides its own settings. Submit it again with --run-config.")
    check_shape(dict(keys))
    settings = before.model_dump(mode="json", exclude_none=True)
    if any(keys.get(f"train.{amount}") is not None for amount in _AMOUNTS):
        settings["train"] = {key: value for key, value in settings["train"].items() if key not in _AMOUNTS}
    for key, value in keys.items():
        if not _is_free(key) and (why := _WHY_NOT.get(key, _WHY_NOT.get(key.partition(".")[0]))):
            _explain_if_misspelt(before, key, value)
            raise PotluckError(f"{printable(key, 60)} cannot change: {why}. {_NEW_JOB.format(before.name)}")
        if key.startswith("code.") and not before.code:
            raise PotluckError(f"{printable(key, 60)} is for a job with [code], and this one has no script.")
        if value is None and (key == "rounds" or key.startswith("train.")):
            raise PotluckError(f"{key} needs a value.")
        set_key(settings, key, copy.deepcopy(value))
    if (
        before.model.tune == "head"
        and before.train.head_lr
        and "train.head_lr" not in keys
        and "train.lr" in keys
    ):
        settings["train"]["head_lr"] = settings["train"]["lr"]  # nothing else is trained
    check_values(after := parse_spec(settings))
    if after.noise_level == "sample":
        check_coverable(after.model, after.train, after.task)
    _check_beside(before, after)
    return after


def changed_run(before: Run, spec: JobSpec, hold: Hold) -> Run:
    """This blocks."""
    if not before.model:
        return replace(before, spec=spec)
    recipe = _recipe(before.model.recipe, before.spec, spec)
    model = Model(recipe, hold.put(recipe.dump().encode()), before.model.layout)
    return replace(before, spec=spec, model=model)


def _is_free(key: str) -> bool:
    return any(key == free or key.startswith(f"{free}.") for free in _FREE)


def _explain_if_misspelt(before: JobSpec, key: str, value: Any) -> None:
    table, _, name = key.partition(".")
    fields = getattr(type(getattr(before, table)), "model_fields", None)
    if fields and not name:
        raise PotluckError(f"{table} is a table. Name a key in it, like {table}.{[*fields][-1]}.")
    if fields and name.partition(".")[0] not in fields:
        settings = before.model_dump(mode="json", exclude_none=True)
        parse_spec({**settings, table: {**settings[table], name: value}})


def _check_beside(before: JobSpec, after: JobSpec) -> None:
    old, new = before.strategy.args, after.strategy.args
    for key in (key for key in {**old, **new} if old.get(key) != new.get(key)):
        if key.startswith("num_"):
            raise PotluckError(f"strategy.args.{key} cannot change: rounds are planned around it.")
        if key.endswith("_momentum") and not (old.get(key) and new.get(key)):
            raise PotluckError(
                f"strategy.args.{key} cannot be turned on or off: its state begins in round 1."
            )
    cohorts = {(spec.round.min_devices, spec.round.max_devices) for spec in (before, after)}
    if before.clips_centrally and len(cohorts) > 1:
        raise PotluckError("the number of devices cannot change: the noise of [privacy] is scaled to it.")


def _recipe(recipe: AnyRecipe, before: JobSpec, spec: JobSpec) -> AnyRecipe:
    update: dict[str, Any] = {"compression": spec.compression}
    if isinstance(recipe, CodeRecipe):
        assert spec.code
        code = recipe.code.model_copy(update={"config": spec.code.config, "timeout": spec.code.timeout})
        update |= {"code": code, "local_seconds": spec.train.local_seconds}
        return suited_to_strategy(recipe.model_copy(update=update), spec)
    new = {
        key: value
        for key in _OF_TRAINING
        if (value := getattr(spec.train, key)) != getattr(before.train, key)
    }
    update["train"] = recipe.train.model_copy(update=new)
    return suited_to_strategy(recipe.model_copy(update=update), spec)


def _stored(run: Run) -> dict[str, Any]:
    return {
        "settings": run.spec.model_dump(mode="json", exclude_none=True),
        "recipe": run.model.recipe_blob.digest if run.model else None,
    }
