"""From stored samples to what the model takes."""

from typing import List

import torch
from torch import Tensor, nn

from potluck.errors import PotluckError
from potluck.job.recipe import Recipe
from potluck.job.spec import Transform


class Inputs(nn.Module):
    """Exports carry this as TorchScript, so that inference prepares samples just as evaluation did."""

    size: List[int]
    crop: List[int]

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        transform, shape = recipe.transform or Transform(), recipe.input_shape
        self.whole_numbers = recipe.whole_numbers
        self.images = len(shape) == 3 and not recipe.as_stored
        self.channels, self.grey, self.flip = shape[0], transform.grey, transform.flip
        self.size = list(transform.resize or recipe.image_size or ())
        self.crop = list(transform.crop or ())
        self.normalises = bool(transform.mean or transform.std)
        for name, values in (("mean", transform.mean or [0.0]), ("std", transform.std or [1.0])):
            if len(values) not in (1, shape[0]):
                raise PotluckError(
                    f"[data] transform: {name} has {len(values)} values, and a sample has {shape[0]} "
                    "channels or columns. Give one for each, or one for all."
                )
            self.register_buffer(name, torch.tensor(values).reshape(-1, *[1] * (len(shape) - 1)), False)
        self.mean: Tensor
        self.std: Tensor

    def forward(self, x: Tensor) -> Tensor:
        x = self.sized(x)
        return self.normalised(centre(x, self.crop) if len(self.crop) > 0 else x)

    def sized(self, x: Tensor) -> Tensor:
        if self.whole_numbers:
            return x.long()
        x = x.float() / 255 if x.dtype == torch.uint8 else x.float()
        if not self.images:
            return x
        if x.dim() == 3:
            x = x.unsqueeze(1)
        elif x.size(3) <= 4 and x.size(1) > 4:
            x = x.permute(0, 3, 1, 2).contiguous()
        if self.grey and x.size(1) == 3:
            x = (0.299 * x[:, 0] + 0.587 * x[:, 1] + 0.114 * x[:, 2]).unsqueeze(1)
        if len(self.size) > 0 and (x.size(2) != self.size[0] or x.size(3) != self.size[1]):
            scale = min(x.size(2) / self.size[0], x.size(3) / self.size[1])
            x = centre(x, [max(1, int(side * scale + 0.5)) for side in self.size])
            x = nn.functional.interpolate(x, self.size, mode="bilinear", antialias=True)
        return x.expand(-1, self.channels, -1, -1) if x.size(1) == 1 else x

    def normalised(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std if self.normalises else x

    @torch.jit.unused
    def augmented(self, x: Tensor, chances: Tensor) -> Tensor:
        """`chances` holds three numbers in [0, 1) for each sample."""
        x = self.sized(x)
        if self.crop:
            height, width = self.crop
            corners = (chances[:, :2] * torch.tensor([x.size(2) - height + 1, x.size(3) - width + 1])).long()
            x = torch.stack(
                [one[:, a : a + height, b : b + width] for one, (a, b) in zip(x, corners.tolist())]
            )
        if self.flip:
            x = torch.where((chances[:, 2] < 0.5).to(x.device).view(-1, 1, 1, 1), x.flip(3), x)
        return self.normalised(x)


def centre(x: Tensor, size: List[int]) -> Tensor:
    top, left = (x.size(2) - size[0]) // 2, (x.size(3) - size[1]) // 2
    return x[:, :, top : top + size[0], left : left + size[1]]
