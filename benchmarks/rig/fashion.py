"""Fashion-MNIST, split among devices, and the job that the benchmarks train on it."""

from pathlib import Path
from typing import Any

import numpy as np

from potluck.data import loading
from potluck.data.dataset import Dataset
from potluck.data.sources import locate

TRAIN, TEST = "dataset:fashion-mnist/train", "dataset:fashion-mnist/test"
PARAMETERS = 784 * 512 + 512 + 512 * 512 + 512 + 512 * 10 + 10
SEEDS = (0, 1, 2)


def load(source: str) -> Dataset:
    return loading.load(locate(source, Path()))[0]


def mlp_job(seed: int, rounds: int, local: str | None = None, **tables: Any) -> dict[str, Any]:
    return {
        "seed": seed,
        "rounds": rounds,
        "model": {"name": "mlp", "args": {"hidden": [512, 512]}},
        "data": {"local": local, "test": TEST} if local else {"train": TRAIN, "test": TEST},
        "train": {"lr": 0.05, "momentum": 0.9, "batch_size": 64, "local_epochs": 1},
        **tables,
    }


def split(folder: Path, devices: int, seed: int, alpha: float | None) -> list[Path]:
    """Each class is shared out in Dirichlet(alpha) proportions; with None, evenly."""
    data, generator = load(TRAIN), np.random.default_rng(seed)
    owners = np.zeros(len(data), int)
    for label in range(10):
        shares = generator.dirichlet([alpha] * devices) if alpha else None
        owners[data.y == label] = generator.choice(devices, int((data.y == label).sum()), p=shares)
    paths = [folder / f"part-{alpha}-{seed}-{device}.npz" for device in range(devices)]
    for device, path in enumerate(paths):
        np.savez(path, x=data.x[owners == device], y=data.y[owners == device])
    return paths
