"""When a forward pass may compute in 16 bits."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch import nn

from potluck.models.torchscript import is_scripted

FIRST_SCALE = 1024.0
# These are Turing cards with no tensor cores. Their float16 is no faster, and cuDNN gives NaN with it.
_PLAIN_TURING = re.compile(r"GTX 16\d\d|\bT(400|5[05]0|600|1[02]00|2000)\b|\bMX ?[45]50")


def half_precision(wanted: str | None, model: nn.Module, device: torch.device) -> torch.dtype | None:
    """`wanted` is the job's `precision`."""
    if wanted == "float32" or device.type not in ("cpu", "cuda"):
        return None
    if any(p.requires_grad and p.dtype != torch.float32 for p in model.parameters()):
        return None  # its owner has chosen a type, and the scaler refuses gradients in float16
    if device.type == "cpu":
        return torch.bfloat16 if wanted == "mixed" else None
    card = torch.cuda.get_device_properties(device)
    # Earlier GPUs have no tensor cores, and autocast does not cover all of TorchScript.
    if _PLAIN_TURING.search(card.name) or (wanted != "mixed" and (card.major < 7 or is_scripted(model))):
        return None
    return torch.bfloat16 if card.major >= 8 else torch.float16


def gradient_scaler(half: torch.dtype | None, device: torch.device) -> Any:
    """Small gradients vanish in float16 unless the loss is scaled up. Otherwise this does nothing."""
    settings: dict[str, Any] = {"init_scale": FIRST_SCALE, "enabled": half == torch.float16}
    if hasattr(torch.amp, "GradScaler"):  # from torch 2.3
        return torch.amp.GradScaler(device.type, **settings)
    return torch.cuda.amp.GradScaler(**settings)
