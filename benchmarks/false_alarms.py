"""How often screening rejects an honest update, over fleets that differ in size, labels, speed and optimiser.

The agents' trainers and the coordinator's step run in one process, so that a fleet takes seconds.
"""

import itertools
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.rig import fashion
from benchmarks.rig.results import report
from coordinator.aggregation.arrival import measure
from coordinator.aggregation.messages import Load, Open, Step
from coordinator.aggregation.step import ModelState
from coordinator.aggregation.update import Update
from edge_agent.worker.model_trainer import ModelTrainer
from potluck.data.dataset import Dataset
from potluck.job.parsing import parse_spec
from potluck.models.weights import cache_weights
from potluck.training.engine import LocalEngine
from potluck.training.fitting import Fitter
from protos.v1.device_pb2 import Assignment
from protos.v1.worker_pb2 import Sync, Train

ROUNDS = 10
SIZES = ((1000,) * 4, (6400, 64, 64), (12800, 128), (6400, 6400, 64), (10000, *(100,) * 6), (30000, 300, 300))
# How many of the ten classes each device has. "mixed" gives the first all, and the others one.
LABELS = ("all", "three", "mixed")
OPTIMISERS: dict[str, dict[str, Any]] = {
    "SGD": {"lr": 0.01, "momentum": 0.0},
    "momentum": {"lr": 0.05, "momentum": 0.9, "schedule": "cosine"},
    "AdamW": {"optimizer": "adamw", "lr": 0.001, "keep_optimizer": True},
    "fast AdamW": {"optimizer": "adamw", "lr": 0.01},
}
MODELS: tuple[dict[str, Any], ...] = (
    {"name": "mlp"},
    {"name": "lenet"},
    {"name": "cnn", "args": {"channels": [4, 8]}},
)


class Fleet(NamedTuple):
    sizes: tuple[int, ...]
    labels: str
    optimiser: str
    model: dict[str, Any]
    uneven: bool  # in each round, each device gets through a random 5% to 100% of its work
    seed: int


def fleets(seed: int) -> Iterator[Fleet]:
    chance = np.random.default_rng(seed)
    for sizes, labels, optimiser in itertools.product(SIZES, LABELS, OPTIMISERS):
        model, uneven = MODELS[chance.integers(len(MODELS))], bool(chance.integers(2))
        yield Fleet(sizes, labels, optimiser, model, uneven, int(chance.integers(2**31)))


def deal(data: Dataset, fleet: Fleet, folder: Path) -> Iterator[Path]:
    chance = np.random.default_rng(fleet.seed)
    for device, size in enumerate(fleet.sizes):
        classes = {"all": 10, "three": 3, "mixed": 1 if device else 10}[fleet.labels]
        own = np.flatnonzero(np.isin(data.y, chance.permutation(10)[:classes]))
        part = data.take(chance.choice(own, size, replace=size > len(own)))
        np.savez(path := folder / f"part-{device}.npz", x=part.x, y=part.y)
        yield path


def rejections(data: Dataset, fleet: Fleet, folder: Path) -> Iterator[str]:
    """One entry for each update: why it was rejected, or nothing."""
    settings = {"model": fleet.model, "data": {"local": "own"}, "train": OPTIMISERS[fleet.optimiser]}
    spec, recipe, *_ = Fitter(parse_spec({**settings, "seed": fleet.seed})).fit(fashion.SURVEY, 1)
    chance = np.random.default_rng(0)
    engine, parts = LocalEngine(recipe, torch.device("cpu")), list(deal(data, fleet, folder))
    cache_weights(snapshot := folder / "snapshot", engine.first_weights())
    state = ModelState(Open(spec=spec, recipe=recipe, layout=engine.layout, scratch=folder))
    state.load(Load(version=0, master=snapshot, published=snapshot, strategy_state=None))
    trainers = [ModelTrainer(recipe, engine, Path(tempfile.mkdtemp(dir=folder))) for _ in parts]

    def train(device: int, number: int) -> Update:
        trainer, output, id_ = trainers[device], folder / f"update-{device}", 100 * number + device
        work = Assignment(id=id_, round=number, rounds=ROUNDS, model_version=state.version, seed=id_)
        work.residual_from, reach = id_ - 100, chance.uniform(0.05, 1) if fleet.uneven else 1.0
        task = Train(assignment=work, local=[str(parts[device])], output=str(output))
        done = trainer.run(task, lambda completed, _loss: completed < reach)
        trainer.keep_residual()
        report = done.samples, done.steps, done.completed, done.train_loss
        norm, buffer_norm = measure(engine.layout, output, state.version)
        return Update(id_, output, state.version, *report, norm, buffer_norm, str(device))

    usual = peak = None
    for number in range(1, ROUNDS + 1):
        updates = [train(device, number) for device in range(len(parts))]
        reply = state.step(
            Step(updates=updates, min_updates=1, update_norm=usual, peak_norm=peak, folder=folder)
        )
        yield from (reply.rejected.get(update.assignment, "") for update in updates)
        if stepped := reply.stepped:
            usual, peak = stepped.update_norm, max(stepped.update_norm, peak or 0.0)
            sync = Sync(
                deltas=[str(folder / "delta")],
                version=state.version,
                hash=bytes.fromhex(stepped.published_hash),
            )
            for trainer in trainers:
                trainer.replica.sync(sync)


def verdicts_of(fleet: Fleet) -> tuple[str, list[str]]:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        return str(fleet), list(rejections(fashion.load(fashion.TRAIN), fleet, Path(folder)))


def main(seed: int = 0) -> None:
    with ProcessPoolExecutor() as pool:
        verdicts = dict(pool.map(verdicts_of, fleets(seed)))
    alarms = {fleet: list(filter(None, reasons)) for fleet, reasons in verdicts.items() if any(reasons)}
    figures = {"fleets": len(verdicts), "updates": sum(map(len, verdicts.values()))}
    report("false_alarms", {**figures, "rejected": sum(map(len, alarms.values())), "alarms": alarms})


if __name__ == "__main__":
    main()
