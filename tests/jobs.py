"""A job's steps in one process: fit it to files, read them, train, score, export and load."""

import csv
from pathlib import Path

import torch

import potluck
from potluck.data.blocks import Blocks
from potluck.job.parsing import parse_spec
from potluck.training.engine import LocalEngine
from potluck.training.exports import About
from potluck.training.fitting import Fitter
from potluck.training.forms import first_that_trains
from potluck.training.loop import Plan
from potluck.training.memory import Fit
from potluck.training.reading import read_files, survey_files
from potluck.training.scoring import merged_scores


def saved(folder, content, name="a.csv"):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def table(path, **columns):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def fitter(model="mlp", task=None, train=None, **data):
    model = model if isinstance(model, dict) else {"name": model}
    return Fitter(
        parse_spec({"task": task, "model": model, "data": {"train": "given", **data}, "train": train or {}})
    )


class Job:
    def __init__(self, paths, holdout=None, **settings):
        self.paths, made = [paths] if isinstance(paths, Path) else paths, fitter(**settings)
        self.spec, self.recipe, self.choices, self.notices = made.fit(
            survey_files(self.paths, made.options), 1
        )
        self.data, self.held_out, self.skipped, more = read_files(self.paths, self.recipe, holdout=holdout)
        self.x, self.y, self.classes = self.data.x, self.data.y, self.recipe.targets.names
        self.notices += more

    def start(self, script=b""):
        def attempt(recipe):
            engine = LocalEngine(recipe, torch.device("cpu"), script)
            weights, plan = engine.first_weights(), Plan(spec=recipe.train.in_steps(1), seed=0)
            engine.train(weights, Blocks.of(self.data.take(slice(4))), plan, {}, lambda *_: True)
            engine.layout.write(engine.model, weights)
            return recipe, engine, weights

        self.recipe, self.engine, self.weights = first_that_trains(
            self.recipe, self.data.take(slice(4)), attempt
        )
        return self

    def train(self, rounds=1):
        self.start()
        for seed in range(rounds):
            plan = Plan(spec=self.recipe.train, seed=seed)
            self.engine.train(self.weights, Blocks.of(self.data), plan, {}, lambda *_: True)
            self.weights = self.engine.layout.read(self.engine.model)
        return self

    def score(self, *parts):
        """Each part as if it were a device's."""
        scores = [self.engine.evaluate(self.weights, Blocks.of(part), Fit()) for part in parts or [self.data]]
        return merged_scores(self.recipe, scores)

    def export(self, name="model.safetensors"):
        about = About(round=1, recipe=self.recipe)
        return saved(
            self.paths[0].parent, self.engine.export(self.weights, about, name.endswith(".pt")), name
        )

    def load(self, name="model.safetensors"):
        return potluck.load(self.export(name), allow_code=["tests"])
