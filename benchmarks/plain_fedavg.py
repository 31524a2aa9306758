"""NIID-Bench's job with the codec `none`, beside FedAvg in plain PyTorch on the same batches.

An argument sets the rounds.
"""

import copy
import math
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from benchmarks.niid import JOB, published_split
from benchmarks.rig import fashion
from benchmarks.rig.results import federation, report
from coordinator.driver.assignment_messages import seed_for
from potluck.models.builtin import build_model


def trained(start: nn.Module, part: Path, seed: int) -> tuple[dict[str, Tensor], int]:
    with np.load(part) as file:
        x, y = torch.from_numpy(file["x"]).reshape(-1, 1, 28, 28) / 255, torch.from_numpy(file["y"]).long()
    model, draw = copy.deepcopy(start), torch.Generator().manual_seed(seed)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-5)
    for _ in range(10):
        for rows in torch.randperm(len(y), generator=draw).tensor_split(math.ceil(len(y) / 64)):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
    return model.state_dict(), len(y)


def main(rounds: int) -> None:
    model, test = build_model("lenet", {}, (1, 28, 28), 10), fashion.load(fashion.TEST)
    x, y, plain = torch.tensor(test.x).reshape(-1, 1, 28, 28) / 255, torch.tensor(test.y), []
    with federation() as running:
        for number, part in enumerate(parts := published_split(running.folder)):
            running.join(f"agent-{number}", f"--data=part={part}")
        job = running.submit({**JOB, "compression": {"codec": "none"}}, rounds)
        model.load_state_dict(load_file(running.export(job, round=0)))
        ours = [round_["test_accuracy"] for round_ in running.finish(job, 4 * 3600)["rounds"]]
        for number in range(1, 1 + rounds):
            results = [
                trained(model, part, seed_for(0, number, f"agent-{n}", 0)) for n, part in enumerate(parts)
            ]
            total = sum(size for _, size in results)
            model.load_state_dict(
                {name: sum(own[name] * size / total for own, size in results) for name in model.state_dict()}
            )
            with torch.no_grad():
                plain.append(round(float((model(x).argmax(1) == y).float().mean()), 4))
    report("plain_fedavg", {"potluck": ours, "plain": plain})


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
