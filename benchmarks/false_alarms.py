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
from coordinator.aggregation.step import take_step
from coordinator.registry.tables import AssignmentRow, CheckpointRow
from coordinator.storage.blobs import Hold, Store
from edge_agent.worker.trainer import Trainer
from potluck.data.dataset import Dataset
from potluck.job.parsing import parse_spec
from potluck.models.weights import hash_weights, weight_pieces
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


def rejections(data: Dataset, fleet: Fleet, folder: Path, hold: Hold) -> Iterator[str]:
    """One entry for each update: why it was rejected, or nothing."""
    settings = {"model": fleet.model, "data": {"local": "own"}, "train": OPTIMISERS[fleet.optimiser]}
    spec, recipe, *_ = Fitter(parse_spec({**settings, "seed": fleet.seed})).fit(fashion.SURVEY, 1)
    chance = np.random.default_rng(0)
    engine, parts = LocalEngine(recipe, torch.device("cpu")), list(deal(data, fleet, folder))
    first = engine.first_weights()
    blob, digest = hold.put(*weight_pieces(first)).digest, hash_weights(first).hex()
    last = CheckpointRow(job_id="", version=0, master=blob, published=blob, published_hash=digest)
    trainers = [Trainer(recipe, engine, Path(tempfile.mkdtemp(dir=folder))) for _ in parts]

    def train(device: int, number: int) -> AssignmentRow:
        trainer, output, id_ = trainers[device], folder / "update", 100 * number + device
        snapshot, expected = str(hold.store.path(str(last.published))), bytes.fromhex(last.published_hash)
        trainer.replica.sync(Sync(snapshot=snapshot, version=last.version, hash=expected))
        work = Assignment(id=id_, round=number, rounds=ROUNDS, model_version=last.version, seed=id_)
        work.residual_from, reach = id_ - 100, chance.uniform(0.05, 1) if fleet.uneven else 1.0
        task = Train(assignment=work, local=[str(parts[device])], output=str(output))
        done = trainer.run(task, lambda completed, _loss: completed < reach)
        trainer.save_residual()
        row = AssignmentRow(id=id_, round=last.version + 1, device_id=str(device))
        for column in ("samples", "trained", "steps", "completed", "train_loss"):
            setattr(row, column, getattr(done, column))
        row.norm, row.buffer_norm = measure(engine.layout, output, last.version)
        row.update_blob = hold.put(output.read_bytes()).digest
        return row

    for number in range(1, ROUNDS + 1):
        rows = [train(device, number) for device in range(len(parts))]
        step = take_step(spec, recipe, engine.layout, last, rows, 1, hold)
        yield from (step.rejected.get(row.id, "") for row in rows)
        last = step.checkpoint or last


def verdicts_of(fleet: Fleet) -> tuple[str, list[str]]:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder) / "blobs").holding() as hold:
        return str(fleet), list(rejections(fashion.load(fashion.TRAIN), fleet, Path(folder), hold))


def main(seed: int = 0) -> None:
    with ProcessPoolExecutor() as pool:
        verdicts = dict(pool.map(verdicts_of, fleets(seed)))
    alarms = {fleet: list(filter(None, reasons)) for fleet, reasons in verdicts.items() if any(reasons)}
    figures = {"fleets": len(verdicts), "updates": sum(map(len, verdicts.values()))}
    report("false_alarms", {**figures, "rejected": sum(map(len, alarms.values())), "alarms": alarms})


if __name__ == "__main__":
    main()
