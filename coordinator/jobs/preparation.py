"""Fits a job to its data, and cuts that into shards. This runs in a process of its own."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from potluck.data.dataset import Dataset
from potluck.data.merging import merge, with_test
from potluck.data.options import Options
from potluck.data.shards import cut_shards
from potluck.data.survey import Survey
from potluck.errors import PotluckError
from potluck.job.earlier import recipe_in
from potluck.job.recipe import Recipe
from potluck.job.spec import JobSpec
from potluck.training.fitting import Fitted, Fitter
from potluck.training.reading import read_splits, survey_split
from potluck.units import count
from protos.v1.worker_pb2 import Prepare

# Work is handed out in whole shards, so there are enough to suit devices of very unequal speed.
_SHARDS = 128
_SMALLEST_SHARD = 16


class Split(BaseModel):
    skipped: int
    # Each shard's file, with its number of samples.
    shards: list[tuple[Path, int]]


class Prepared(BaseModel):
    spec: JobSpec
    # With no recipe, the devices must first survey their data, and read it in this way.
    options: Options
    recipe: Recipe | None = None
    choices: str = ""
    samples: dict[str, int] = {}
    splits: dict[str, Split] = {}
    notices: list[str] = []


def prepare(task: Prepare) -> Prepared:
    earlier = recipe_in(Path(task.starting_weights)) if task.starting_weights else None
    fitter, folder = Fitter(JobSpec.model_validate_json(task.settings), earlier), Path(task.folder)
    files = {
        split: [*map(Path, paths)] for split, paths in (("train", task.train), ("test", task.test)) if paths
    }
    leading = next((survey_split(split, files[split], fitter.options, folder) for split in files), None)
    if leading and (task.train or not fitter.needs_sums(leading)):
        fitted = fitter.fit(leading, task.fewest_devices if task.train else None)
    elif task.surveys:
        fitted = _fit_to_devices(
            fitter, [*map(Survey.model_validate_json, task.surveys)], leading, task.summed
        )
    else:
        if leading:  # what can be wrong with the job is told now, not once devices have come
            read_splits(files, fitter.fit(leading, None).recipe, folder)
        options = leading.reading_alike(fitter.options) if leading else fitter.options
        return Prepared(
            spec=fitter.spec, options=options, samples={"test": leading.samples} if leading else {}
        )
    spec, recipe = fitted.spec, fitted.recipe
    data, skipped, notices = read_splits(files, recipe, folder, spec.evaluate.holdout)
    if "test" in data and not len(data["test"]):
        raise PotluckError("[evaluate] holdout leaves no sample to score on. Raise it, or add data.")
    if "train" in data and len(data["train"]) < 2 * task.fewest_devices:
        raise PotluckError(
            f"[data] train has {count(len(data['train']), 'sample')}, and each device needs 2. "
            + (
                f"Add data, or lower [round] min_devices: a round takes {task.fewest_devices:,}."
                if task.fewest_devices > 1
                else "Add data."
            )
        )
    return Prepared(
        spec=spec,
        options=recipe.options,
        recipe=recipe,
        choices=fitted.choices,
        samples={split: len(part) for split, part in data.items()},
        splits={
            split: Split(skipped=skipped.get(split, 0), shards=_shards(split, part, spec, task))
            for split, part in data.items()
        },
        notices=[*fitted.notices, *notices],
    )


def _fit_to_devices(fitter: Fitter, surveys: Sequence[Survey], test: Survey | None, summed: int) -> Fitted:
    notices: list[str] = []
    merged = merge(surveys, notices)
    fitted = fitter.fit(with_test(merged, test) if test else merged, summed or len(surveys))
    return fitted._replace(notices=[*notices, *fitted.notices])


def _shards(split: str, data: Dataset, spec: JobSpec, task: Prepare) -> list[tuple[Path, int]]:
    at_least, most, shards = 1, spec.evaluate.max_samples, []
    if split == "train":
        at_least, most = max(min(_SHARDS, len(data) // _SMALLEST_SHARD), task.fewest_devices), None
    for number, (content, samples) in enumerate(cut_shards(data, spec.seed, at_least, most)):
        (path := Path(task.folder) / f"{split}-{number}").write_bytes(content)
        shards.append((path, samples))
    return shards
