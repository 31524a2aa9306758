"""From stored samples to the named tensors that a model takes.

Exports carry the layers for arrays and tables as TorchScript, so they prepare samples as training did.
"""

from typing import Any, Dict, List, Optional, Sequence

import torch
from torch import Tensor, nn

from potluck.errors import PotluckError
from potluck.inputs.arrays import ArrayInputs
from potluck.inputs.augmenting import augmented, chances_for
from potluck.inputs.base import Inputs
from potluck.inputs.table import TableInputs
from potluck.inputs.text import PADDING, SECOND, Tokens
from potluck.inputs.transform import Transform

Tensors = Dict[str, Tensor]


class Layer(nn.Module):
    def __init__(self, transform: Optional[Transform] = None, shape: Sequence[int] = (1,)) -> None:
        """`shape` is the one in which the transform's mean and std line up with a sample."""
        super().__init__()
        mean, std = (transform.mean, transform.std) if transform else (None, None)
        self.normalises, self.changes, self.chances = bool(mean or std), transform is not None, 0
        self.in_colour = False
        for name, values in (("mean", mean or [0.0]), ("std", std or [1.0])):
            if len(values) not in (1, shape[0]):
                raise PotluckError(
                    f"[data] transform: {name} has {len(values)} values, and a sample has {shape[0]} "
                    "channels or columns. Give one for each, or one for all."
                )
            self.register_buffer(name, torch.tensor(values).reshape(-1, *[1] * (len(shape) - 1)), False)
        self.mean: Tensor
        self.std: Tensor

    def normalised(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std if self.normalises else x

    @torch.jit.unused
    def tensors(self, x: Tensor, chances: Optional[Tensor] = None) -> Tensors:
        """`chances` are for training: for each sample, so many random numbers as the attribute says."""
        return {"x": self(x)}


class ArrayLayer(Layer):
    size: List[int]
    crop: List[int]

    def __init__(self, inputs: ArrayInputs) -> None:
        super().__init__(inputs.transform, inputs.shape)
        self._transform = transform = inputs.transform or Transform()
        self.whole_numbers, self.chances = inputs.whole_numbers, chances_for(transform)
        self.images = len(inputs.shape) == 3 and not inputs.as_stored
        self.channels, self.grey = inputs.shape[0], transform.grey
        self.in_colour = self.images and self.channels > 1
        self.size, self.crop = list(transform.resize or inputs.image_size or ()), list(transform.crop or ())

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

    @torch.jit.unused
    def tensors(self, x: Tensor, chances: Optional[Tensor] = None) -> Tensors:
        if chances is None:
            return {"x": self(x)}
        return {"x": self.normalised(augmented(self.sized(x), self._transform, chances))}


def centre(x: Tensor, size: List[int]) -> Tensor:
    top, left = (x.size(2) - size[0]) // 2, (x.size(3) - size[1]) // 2
    return x[:, :, top : top + size[0], left : left + size[1]]


class TableLayer(Layer):
    """Each input is a scaled value, whether that was empty, or whether it is some category."""

    def __init__(self, inputs: TableInputs) -> None:
        super().__init__(inputs.transform, [inputs.model_shape[-1]])
        outputs: List[Any] = []
        stored = 0
        for feature in inputs.features:
            if feature.kind == "category":
                outputs += [(stored, 0, 1, 0, place, False) for place in range(feature.width)]
            else:
                values = zip(feature.mean, feature.spread, feature.fill or feature.mean)
                outputs += [(stored + place, *three, -1, False) for place, three in enumerate(values)]
                outputs += [(stored, 0, 1, 0, -1, True)] * feature.flagged
            stored += len(feature.mean)
        self.changes |= any(o[1:3] != (0, 1) or o[4:] != (-1, False) for o in outputs)
        kinds = torch.int64, torch.float32, torch.float32, torch.float32, torch.float32, torch.bool
        for name, kind, column in zip(
            ("origin", "centre", "spread", "fill", "category", "flag"), kinds, zip(*outputs)
        ):
            self.register_buffer(name, torch.tensor(column, dtype=kind), False)
        self.origin: Tensor
        self.centre: Tensor
        self.spread: Tensor
        self.fill: Tensor
        self.category: Tensor
        self.flag: Tensor
        self.stored_width, self.whole_numbers = stored, inputs.whole_numbers

    def forward(self, x: Tensor) -> Tensor:
        if x.size(-1) != self.stored_width:
            raise ValueError("give one value for each of the model's columns")
        if self.whole_numbers:
            return x.long()
        x = x.float().index_select(-1, self.origin)
        empty = x.isnan()
        values = (torch.where(empty, self.fill, x) - self.centre) / self.spread
        values = torch.where(self.category >= 0, (x == self.category).float(), values)
        return self.normalised(torch.where(self.flag, empty.float(), values))


class TokenLayer(Layer):
    def __init__(self, _inputs: Tokens) -> None:
        super().__init__()

    def tensors(self, x: Tensor, chances: Optional[Tensor] = None) -> Tensors:
        x = x[:, : int((x != PADDING).sum(1).max())].long()
        tokens = x.clamp(min=0)
        return {
            "input_ids": tokens % SECOND,
            "attention_mask": (x != PADDING).long(),
            "token_type_ids": tokens // SECOND,
        }


def layer_for(inputs: Inputs) -> Layer:
    layers: Dict[Any, Any] = {ArrayInputs: ArrayLayer, TableInputs: TableLayer, Tokens: TokenLayer}
    layer: Layer = next(made(inputs) for kind, made in layers.items() if isinstance(inputs, kind))
    return layer
