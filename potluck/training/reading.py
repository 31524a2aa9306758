"""Surveys and reads the files of a job."""

from __future__ import annotations

from pathlib import Path
from typing import Mapping, NamedTuple, Sequence

from potluck.data.dataset import Dataset
from potluck.data.formats import reading as naming
from potluck.data.opening import open_source
from potluck.data.options import Options
from potluck.data.survey import Survey
from potluck.data.surveying import require_labels, survey
from potluck.errors import PotluckError
from potluck.inputs.base import Reading
from potluck.job.recipe import Recipe
from potluck.units import count


class Read(NamedTuple):
    data: Dataset
    held_out: Dataset | None
    skipped: int
    notices: list[str]


class Splits(NamedTuple):
    data: dict[str, Dataset]
    skipped: dict[str, int]
    notices: list[str]


def survey_files(
    paths: Sequence[Path], options: Options, scratch: Path | None = None, for_scoring: bool = False
) -> Survey:
    with open_source(paths, options, scratch, for_scoring) as source, naming(source.name):
        found = survey(source, options)
        require_labels(source, found, options)
        return found


def read_files(
    paths: Sequence[Path],
    recipe: Recipe,
    scratch: Path | None = None,
    holdout: float | None = None,
    for_scoring: bool = False,
) -> Read:
    reading = Reading(recipe.targets, scratch, holdout, recipe.seed)
    with open_source(paths, recipe.options, scratch, for_scoring) as source, naming(source.name):
        data, held_out = recipe.inputs.read(source, reading)
    notices = [*source.skipped.notices, *source.notices]
    if source.cut:
        notices.append(
            f"cut {count(source.cut, 'sample')} short. [data] sequence_length sets how many tokens are kept"
        )
    return Read(data, held_out, len(source.skipped), notices)


def survey_split(split: str, paths: Sequence[Path], options: Options, scratch: Path) -> Survey:
    try:
        return survey_files(paths, options, scratch, split == "test")
    except PotluckError as error:
        raise error.at(f"[data] {split}") from None


def read_splits(
    files: Mapping[str, Sequence[Path]], recipe: Recipe, scratch: Path, holdout: float | None = None
) -> Splits:
    """By "train" and "test". What is held out of the first becomes the second."""
    found = Splits({}, {}, [])
    for split, paths in files.items():
        try:
            read = read_files(paths, recipe, scratch, holdout, split == "test")
        except PotluckError as error:
            raise error.at(f"[data] {split}") from None
        found.data.update({split: read.data, **({} if read.held_out is None else {"test": read.held_out})})
        found.skipped[split] = read.skipped
        found.notices.extend(f"[data] {split}: {notice}" for notice in read.notices)
    return found
