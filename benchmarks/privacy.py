"""Fashion-MNIST accuracy with DP-SGD at epsilon 1, 3 and 8: on eight devices, and with Opacus on one machine.

The devices run the agents' own training and codecs, with a job's defaults. An argument counts the seeds.
"""

import functools
import statistics
import sys
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from opacus import PrivacyEngine
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.rig import fashion
from benchmarks.rig.results import report
from benchmarks.rig.simulation import Codec, Simulation
from potluck.data import partitions
from potluck.data.blocks import Blocks
from potluck.data.dataset import Dataset
from potluck.job.recipe import Recipe
from potluck.job.spec import USUAL_DELTA, PrivacySpec
from potluck.models.building import build
from potluck.models.layout import Weights
from potluck.privacy.sampling import noise_on
from potluck.training.loop import Plan

DEVICES, ROUNDS, EPSILONS = 8, 10, (1, 3, 8)


@dataclass
class PrivateSimulation(Simulation):
    def _train(self, device: int, number: int, start: Weights, residual: Weights | None) -> Weights:
        assert self.recipe.privacy
        plan = Plan(
            spec=(train := self.recipe.train),
            seed=number,
            progress=((number - 1) / self.rounds, number / self.rounds),
            noise_multiplier=noise_on(self.recipe.privacy, train, len(self.parts[device]), self.rounds),
        )
        return self._engine.train(start, Blocks.of(self.parts[device]), plan, {}, lambda *_: True, residual)[
            1
        ]


@functools.cache
def data() -> tuple[Dataset, Dataset]:
    return fashion.load(fashion.TRAIN), fashion.load(fashion.TEST)


def recipe_for(seed: int, epsilon: float | None, **train: Any) -> Recipe:
    privacy = {"level": "sample", "epsilon": epsilon} if epsilon else None
    model = {"name": "mlp", "args": {"hidden": [32]}}
    recipe = fashion.recipe_for(
        fashion.mlp_job(seed, ROUNDS, "part", model=model, train=train, privacy=privacy)
    )
    return recipe.model_copy(update={"privacy": privacy and PrivacySpec.model_validate(privacy)})


def federated(recipe: Recipe) -> float:
    (train, test), random = data(), np.random.default_rng(recipe.seed)
    owners = partitions.dirichlet(train.y, DEVICES, random, 0.5)
    parts = [train.take(np.flatnonzero(owners == device)) for device in range(DEVICES)]
    run = (PrivateSimulation if recipe.privacy else Simulation)(recipe, parts, test, ROUNDS, Codec("auto"))
    list(run.run())
    return run.score("accuracy") or 0.0


def central(recipe: Recipe) -> float:
    """Opacus's own sampler, accountant and optimiser, with as many passes and the same settings."""
    assert recipe.privacy
    (x, y), (test_x, test_y) = ((torch.tensor(part.x) / 255, torch.tensor(part.y)) for part in data())
    model, train = build(recipe).module, recipe.train
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that its generator is not a secure one
        model, optimizer, criterion, loader = PrivacyEngine().make_private_with_epsilon(
            module=model,
            optimizer=torch.optim.SGD(model.parameters(), train.lr, train.momentum),
            data_loader=DataLoader(TensorDataset(x, y), train.batch_size),
            target_epsilon=recipe.privacy.epsilon,
            target_delta=USUAL_DELTA,
            epochs=ROUNDS,
            max_grad_norm=recipe.privacy.clip,
            criterion=torch.nn.CrossEntropyLoss(),  # Opacus spoils its default one for the next run
            grad_sample_mode="ghost",
        )
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, ROUNDS * len(loader))
        for _ in range(ROUNDS):
            for rows in loader.batch_sampler:  # whole batches at once, which is several times as fast
                optimizer.zero_grad()
                criterion(model(x[rows]), y[rows]).backward()
                optimizer.step()
                schedule.step()
    with torch.no_grad():
        return float((model(test_x).argmax(1) == test_y).float().mean())


def summary(accuracies: list[float]) -> dict[str, Any]:
    return {"mean": round(statistics.fmean(accuracies), 4), "each": [round(one, 4) for one in accuracies]}


def measure(epsilon: float | None, seeds: range) -> dict[str, Any]:
    recipes = [recipe_for(seed, epsilon) for seed in seeds]
    return {
        "dirichlet_0.5": summary([federated(recipe) for recipe in recipes]),
        **({"central_opacus": summary([*map(central, recipes)])} if epsilon else {}),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else len(fashion.SEEDS))
    report("privacy", {str(epsilon or "no noise"): measure(epsilon, seeds) for epsilon in (*EPSILONS, None)})
