"""Scores against bytes, for our codecs and hivemind's, simulated on one core each.

Arguments pick among the cases: mlp, cnn, skew, lora, and text=FOLDER with Banking77's two files.
With --brief, only the default codec is run beside none.
"""

import concurrent.futures
import json
import multiprocessing
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.lora import MODEL, language_reference
from benchmarks.rig import fashion
from benchmarks.rig.results import report
from benchmarks.rig.simulation import Codec, Simulation
from potluck.data.dataset import Dataset
from potluck.job.parsing import parse_spec
from potluck.job.recipe import Recipe
from potluck.training.fitting import Fitter
from potluck.training.reading import read_files, survey_files

_STEPS = {"lr": 0.05, "momentum": 0.9, "batch_size": 64, "local_steps": 25}
NONE, DEFAULT = Codec("none"), Codec("auto")
FEW = NONE, DEFAULT, Codec("topk", 350), Codec("8-bit"), Codec("PowerSGD", 4)
MANY = (
    *FEW,
    Codec("auto", 100),
    Codec("auto", 1000),
    Codec("topk", 100),
    Codec("PowerSGD", 1),
    Codec("PowerSGD", 16),
)


class Case(NamedTuple):
    settings: dict[str, Any]
    files: tuple[Path, Path] | None  # or Fashion-MNIST
    devices: int
    alpha: float | None
    scored: tuple[tuple[int, ...], ...]  # rounds whose scores are averaged
    metric: str = "accuracy"


def data_of(case: Case) -> tuple[Recipe, Dataset, Dataset]:
    if not case.files:
        return fashion.recipe_for(case.settings), fashion.load(fashion.TRAIN), fashion.load(fashion.TEST)
    fitter = Fitter(parse_spec({**case.settings, "data": {"train": "given", "test": "given"}}))
    recipe = fitter.fit(survey_files(case.files[:1], fitter.options), case.devices).recipe
    train, test = (read_files([file], recipe).data for file in case.files)
    return recipe, train, test


def simulate(case: Case, codec: Codec) -> dict[str, Any]:
    torch.set_num_threads(1)
    recipe, train, test = data_of(case)
    draw, owners = np.random.default_rng(recipe.seed), np.arange(len(train)) % case.devices
    for label in np.unique(train.y) if case.alpha else ():
        shares = draw.dirichlet(np.full(case.devices, case.alpha))
        owners[train.y == label] = draw.choice(case.devices, (train.y == label).sum(), p=shares)
    parts = [train.take(np.flatnonzero(owners == device)) for device in range(case.devices)]
    simulation, wanted = Simulation(recipe, parts, test, case.scored[-1][-1], codec), sum(case.scored, ())
    scores = {number: simulation.score(case.metric) or 0.0 for number in simulation.run() if number in wanted}
    return {
        "codec": str(codec),
        "alpha": case.alpha,
        "seed": recipe.seed,
        "times_fewer": round(simulation.times_fewer, 1),
        "scores": [round(statistics.fmean(scores[number] for number in some), 4) for some in case.scored],
    }


def runs_of(name: str, folder: Path) -> list[tuple[Case, Codec]]:
    if name == "skew":
        cases = (
            Case(fashion.mlp_job(seed, 20, train=_STEPS), None, 4, alpha, ((4, 5, 6), (18, 19, 20)))
            for alpha in (0.1, 0.3, 1.0)
            for seed in (0, 1)
        )
        return [(case, codec) for case in cases for codec in (NONE, DEFAULT)]
    if name == "mlp":
        return [
            (Case(fashion.mlp_job(0, 15, train=_STEPS), None, 8, 0.5, ((13, 14, 15),)), codec)
            for codec in MANY
        ]
    if name == "cnn":
        settings = fashion.mlp_job(0, 12, model={"name": "cnn"}, train={**_STEPS, "local_steps": 10})
        return [(Case(settings, None, 8, 0.5, ((11, 12),)), codec) for codec in FEW]
    if name == "lora":
        for split, texts in zip(("train", "test"), language_reference(), strict=True):
            (folder / f"{split}.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
        settings = {
            "rounds": 6,
            "model": {"name": f"hf:{MODEL}"},
            "train": {"local_steps": 4, "batch_size": 2},
        }
        case = Case(settings, (folder / "train.jsonl", folder / "test.jsonl"), 2, None, ((6,),), "perplexity")
    else:
        folder, model = Path(name.partition("=")[2]), {"name": "hf:sentence-transformers/all-MiniLM-L6-v2"}
        train = {"lr": 0.0003, "schedule": "linear", "local_epochs": 0.125, "keep_optimizer": True}
        settings = {"rounds": 8, "model": model, "train": train}
        case = Case(settings, (folder / "train.csv", folder / "test.csv"), 4, 0.5, ((8,),))
    return [(case, codec) for codec in FEW]


def main(names: list[str], brief: bool) -> None:
    spawning = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        concurrent.futures.ProcessPoolExecutor(None, spawning) as pool,
    ):
        started = {
            name: [
                (run[0], pool.submit(simulate, *run))
                for run in runs_of(name, Path(folder))
                if not brief or run[1] in (NONE, DEFAULT)
            ]
            for name in names
        }
        for name, runs in started.items():
            figures = {"metric": runs[0][0].metric, "runs": [run.result() for _, run in runs]}
            report("skew" if name == "skew" else f"frontier_{name.partition('=')[0]}", figures)


if __name__ == "__main__":
    main(
        [word for word in sys.argv[1:] if word != "--brief"] or ["mlp", "cnn", "skew"], "--brief" in sys.argv
    )
