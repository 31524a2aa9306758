"""Samples a second of an agent's training, against a plain PyTorch loop on float tensors in memory."""

import statistics
import time

import torch

from benchmarks.rig import fashion
from benchmarks.rig.results import report, spread
from potluck.allocator import keep_freed_memory
from potluck.data.blocks import Blocks
from potluck.models.building import build
from potluck.training.engine import LocalEngine
from potluck.training.loop import Plan

_SAMPLES, _BATCH = 12_800, 64


def measure(model_table: dict[str, object]) -> dict[str, object]:
    data = fashion.load(fashion.TRAIN).take(slice(_SAMPLES))
    recipe = fashion.recipe_for({**fashion.mlp_job(0, 1), "model": model_table})
    engine, blocks = LocalEngine(recipe, torch.device("cpu")), Blocks.of(data)
    weights, x, y = engine.first_weights(), torch.from_numpy(data.x)[:, None] / 255, torch.from_numpy(data.y)
    ours, plain = [], []
    for seed in range(12):
        model = build(recipe).module
        optimizer, started = torch.optim.SGD(model.parameters(), 0.05, 0.9), time.monotonic()
        for rows in torch.randperm(_SAMPLES).split(_BATCH):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
        plain.append(_SAMPLES / (time.monotonic() - started))
        started = time.monotonic()
        engine.train(weights, blocks, Plan(spec=recipe.train, seed=seed), {}, lambda *_: True)
        ours.append(_SAMPLES / (time.monotonic() - started))
    ratios = [a / b for a, b in zip(ours, plain, strict=True)][1:]  # the first warms up
    return {"samples_per_second": round(statistics.median(ours)), "ratio": spread(ratios)}


def main() -> None:
    torch.set_num_threads(1)
    keep_freed_memory()  # as in an agent; the plain loop gains from it too
    report(
        "local_speed", {"mlp": measure(fashion.mlp_job(0, 1)["model"]), "lenet": measure({"name": "lenet"})}
    )


if __name__ == "__main__":
    main()
