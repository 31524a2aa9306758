"""Random changes to a batch of images, for training."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from potluck.inputs.transform import Transform


def chances_for(transform: Transform) -> int:
    """How many random numbers a sample takes."""
    return 9 if transform.distorts else 3 if transform.crop or transform.flip else 0


def augmented(x: Tensor, transform: Transform, chances: Tensor) -> Tensor:
    """`chances` are in [0, 1)."""
    height, width = transform.crop or x.shape[2:]
    if transform.resized_crop or transform.rotation:
        x = _warped(x, transform, chances.to(x.device), height, width)
    elif transform.crop:
        corners = (chances[:, :2] * torch.tensor([x.size(2) - height + 1, x.size(3) - width + 1])).long()
        x = torch.stack([one[:, a : a + height, b : b + width] for one, (a, b) in zip(x, corners.tolist())])
    if transform.flip:
        x = torch.where((chances[:, 2] < 0.5).to(x.device).view(-1, 1, 1, 1), x.flip(3), x)
    return (
        _recoloured(x, 1 + transform.colour * (2 * chances[:, 6:].to(x.device) - 1))
        if transform.colour
        else x
    )


def _warped(x: Tensor, transform: Transform, chances: Tensor, height: int, width: int) -> Tensor:
    """Cropping, scaling and turning are one resampling."""
    sides = chances.new_tensor([width / x.size(3), height / x.size(2)]).expand(len(x), 2)
    if least := transform.resized_crop:
        area, aspect = least + (1 - least) * chances[:, 3], (4 / 3) ** (2 * chances[:, 4] - 1)
        sides = torch.stack([area * aspect, area / aspect], 1).sqrt().clamp(max=1)
    centres = (1 - sides) * (2 * chances[:, :2] - 1)
    angle, wide = math.radians(transform.rotation or 0) * (2 * chances[:, 5] - 1), x.size(3) / x.size(2)
    turn = torch.stack([angle.cos(), -angle.sin() / wide, angle.sin() * wide, angle.cos()], 1).view(-1, 2, 2)
    matrices = torch.cat([turn * sides[:, None], centres[..., None]], 2)
    grid = nn.functional.affine_grid(matrices, [len(x), x.size(1), height, width], align_corners=False)
    return nn.functional.grid_sample(x, grid, padding_mode="reflection", align_corners=False)


def _recoloured(x: Tensor, factors: Tensor) -> Tensor:
    brightness, contrast, saturation = factors.view(len(x), 3, 1, 1, 1).unbind(1)
    ends, x = (x.min().clamp(max=0), x.max().clamp(min=1)), x * brightness
    x = torch.lerp(x.mean((1, 2, 3), keepdim=True), x, contrast)
    return torch.lerp(x.mean(1, keepdim=True), x, saturation).clamp(*ends)
