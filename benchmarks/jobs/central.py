"""A plain PyTorch loop, in one process."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from potluck.models.builtin import build_model

Rows = NDArray[np.int64]


def split(samples: int) -> tuple[Rows, Rows]:
    """To train on, and the tenth to choose the best pass by."""
    order = np.random.default_rng(0).permutation(samples)
    return order[samples // 10 :], order[: samples // 10]


def mlp(inputs: int, outputs: int, settings: dict[str, Any]) -> nn.Module:
    """The same layers as the job's."""
    torch.manual_seed(0)
    return build_model("mlp", settings["model"]["args"], (inputs,), outputs)


def fit(
    model: nn.Module,
    loss: Callable[[Rows], Tensor],
    merit: Callable[[], float],
    rows: Rows,
    settings: dict[str, Any],
    head: Sequence[nn.Parameter] = (),
    lengths: NDArray[Any] | None = None,
) -> list[float]:
    """For as many passes as the job. It leaves the best one's weights, and gives each one's merit."""
    train, chance = settings["train"], np.random.default_rng(0)
    passes, batches = (
        round(settings["rounds"] * train["local_epochs"]),
        math.ceil(len(rows) / train["batch_size"]),
    )
    body = [p for p in model.parameters() if p.requires_grad and not any(p is own for own in head)]
    groups = [{"params": body}, {"params": list(head), "lr": train.get("head_lr", train["lr"])}]
    sgd = partial(torch.optim.SGD, momentum=train["momentum"])
    kind: Any = sgd if train["optimizer"] == "sgd" else torch.optim.AdamW
    optimizer = kind(groups, train["lr"], weight_decay=train["weight_decay"], fused=True)
    warmup, decays = train.get("warmup", 0.0), train["schedule"] != "constant"

    def factor(step: int) -> float:
        done = (step + 0.5) / (passes * batches)
        return float(done / warmup if done < warmup else max(0.0, 1 - done) / (1 - warmup) if decays else 1)

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    best: dict[str, Tensor] = {}
    merits: list[float] = []
    for _ in range(passes):
        model.train()
        order = chance.permutation(rows)
        if lengths is not None:  # texts of like length go together, which saves padding
            pools = np.array_split(order, max(1, batches // 16))
            order = np.concatenate([pool[np.argsort(lengths[pool])] for pool in pools])
        parts = np.array_split(order, batches)
        for place in chance.permutation(batches):
            optimizer.zero_grad()
            loss(parts[place]).backward()
            if train.get("clip_grad_norm"):
                nn.utils.clip_grad_norm_(model.parameters(), train["clip_grad_norm"])
            optimizer.step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            merits.append(round(merit(), 4))
        best = copy.deepcopy(model.state_dict()) if merits[-1] >= max(merits) else best
    model.load_state_dict(best)
    return merits


@torch.no_grad()
def outputs(forward: Callable[[Rows], Tensor], rows: Rows, at_once: int = 64) -> Tensor:
    return torch.cat([forward(rows[start : start + at_once]) for start in range(0, len(rows), at_once)])
