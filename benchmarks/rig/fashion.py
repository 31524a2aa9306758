"""Fashion-MNIST, split among devices, and the job that the benchmarks train on it."""

import json
from pathlib import Path
from typing import Any

from benchmarks.rig.federation import COORDINATOR, run
from potluck.data.dataset import Dataset
from potluck.data.locating import locate
from potluck.data.survey import LabelSurvey, Survey
from potluck.job.parsing import parse_spec
from potluck.job.recipe import Recipe
from potluck.training.fitting import Fitter
from potluck.training.reading import read_files

TRAIN, TEST = "dataset:fashion-mnist/train", "dataset:fashion-mnist/test"
SEEDS = (0, 1, 2)


SURVEY = Survey(
    kind="arrays",
    samples=60_000,
    shape=(28, 28),
    level="unit",
    labels=LabelSurvey(form="classes", counts={str(label): 6000 for label in range(10)}),
)


def recipe_for(settings: dict[str, Any]) -> Recipe:
    return Fitter(parse_spec(settings)).fit(SURVEY, 1).recipe


def load(source: str) -> Dataset:
    return read_files(locate(source, Path()), recipe_for(mlp_job(0, 1))).data


def mlp_job(seed: int, rounds: int, local: str | None = None, **tables: Any) -> dict[str, Any]:
    return {
        "seed": seed,
        "rounds": rounds,
        "model": {"name": "mlp", "args": {"hidden": [512, 512]}},
        "data": {"local": local, "test": TEST} if local else {"train": TRAIN, "test": TEST},
        "train": {"lr": 0.05, "momentum": 0.9, "batch_size": 64, "local_epochs": 1},
        **tables,
    }


def split(
    folder: Path, devices: int, seed: int, alpha: float | None, labels: int | None = None
) -> list[Path]:
    """As `coordinator partition` makes them: skewed by Dirichlet(alpha), with a few labels each, or alike."""
    skew = ("--dirichlet", alpha) if alpha else ("--labels", labels) if labels else ()
    output = folder / f"parts-{devices}-{alpha}-{labels}-{seed}"
    done = run(
        *COORDINATOR, "partition", TRAIN, "-o", output, "--devices", devices, "--seed", seed, "--json", *skew
    )
    assert done.returncode == 0, done.stderr
    return [Path(part["path"]) for part in json.loads(done.stdout)]
