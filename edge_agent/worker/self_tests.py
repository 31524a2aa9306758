"""The checks of `edge-agent doctor` that need torch. Each says what it found, or raises."""

from __future__ import annotations

import importlib
from typing import Callable

import numpy as np
import torch
from torch import Tensor, nn

from potluck.codecs.lowrank import Factors
from potluck.data.blocks import Blocks
from potluck.data.dataset import Dataset
from potluck.errors import PotluckError, first_line
from potluck.inputs.arrays import ArrayInputs
from potluck.job.spec import ModelSpec
from potluck.models.layout import dtype_name
from potluck.sandbox.admission import Engines
from potluck.sandbox.rehearsal import small_recipe
from potluck.training.engine import LocalEngine
from potluck.training.loop import Plan
from potluck.training.memory import Fit

_LIBRARIES = ("numpy", "pyarrow", "PIL", "pi_heif", "safetensors", "zstandard")


class Medley(nn.Module):
    """The kinds of layer that have gone wrong on one GPU or another."""

    def __init__(self) -> None:
        super().__init__()
        self.pixels = nn.Sequential(
            nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.Dropout(), nn.GELU(), nn.AdaptiveAvgPool2d(3)
        )
        self.recurrent = nn.LSTM(16, 16, batch_first=True)
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)
        self.out = nn.Linear(16, 2)

    def forward(self, x: Tensor) -> Tensor:
        x = self.recurrent(self.pixels(x).flatten(2).transpose(1, 2))[0]
        output: Tensor = self.out(self.attention(x, x, x, need_weights=False)[0].mean(1))
        return output


def libraries(_engines: Engines) -> str:
    versions = []
    for name in _LIBRARIES:
        try:
            versions.append(f"{name} {importlib.import_module(name).__version__}")
        except Exception as error:  # one that was built for another NumPy fails in many ways
            raise PotluckError(
                f"{name} does not load beside NumPy {np.__version__} ({first_line(error)}). Install it again."
            ) from None
    try:
        torch.from_numpy(np.zeros(1)).numpy()
    except (RuntimeError, TypeError):
        raise PotluckError(
            f'torch {torch.__version__} cannot use NumPy {np.__version__}. Run: pip install "numpy<2"'
        ) from None
    return ", ".join(versions)


def steps(engines: Engines) -> str:
    recipe = small_recipe(ModelSpec(name=f"python:{__name__}:Medley"), ArrayInputs(shape=(1, 12, 12)))
    x = np.random.default_rng(0).integers(256, size=(4, 12, 12), dtype=np.uint8)
    engine, data = LocalEngine(recipe, engines.device), Blocks.of(Dataset(x, np.arange(4) % 2))
    weights = engine.first_weights()
    fallback = engine.check(weights, data, spare=1 << 40)
    if engine.objective.device.type != engines.device.type:
        raise PotluckError(f"{fallback}. Update the GPU's driver, and torch.")
    plain, checkpointed = (
        engine.train(weights, data, Plan(spec=recipe.train, seed=0, fit=fit), {}, lambda *_: True).changes[
            "pixels.0.weight"
        ]
        for fit in (Fit(), Fit(checkpointing=True))
    )
    if (plain - checkpointed).norm() > 0.1 * plain.norm():
        raise PotluckError("checkpointing changes the gradients, and large models need it. Update torch.")
    precision = dtype_name(engine.objective.half or torch.float32)
    trained = f"convolution, LSTM, attention and checkpointing work on {engines.device} in {precision}"
    return f"{trained}; {fallback}" if fallback else trained


def replicas(_engines: Engines) -> str:
    left, right = np.random.default_rng(0).integers(-127, 128, (2, 256, 300))
    factors = Factors(torch.from_numpy(left).float(), torch.from_numpy(right).float(), 0.001, (300, 300))
    if not np.array_equal(factors.values().numpy(), (left.T @ right).astype(np.float32) * np.float32(0.001)):
        raise PotluckError(
            "this CPU's matrix products are not exact, so every round would fetch the whole model. "
            "Unset DNNL_DEFAULT_FPMATH_MODE."
        )
    return "updates decode to the same bits as on other machines"


def sandbox(engines: Engines) -> str:
    kind = engines.sandbox().kind
    return f"{kind}; a training step ran inside, and it reached neither files nor the network"


SELF_TESTS: dict[str, Callable[[Engines], str]] = {
    t.__name__: t for t in (libraries, steps, replicas, sandbox)
}
