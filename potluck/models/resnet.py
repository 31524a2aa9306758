"""ResNets (He et al., 2015) and wide ResNets, with torchvision's `state_dict` keys."""

from __future__ import annotations

import torch
from torch import Tensor, nn

_STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


def _shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    if inputs == outputs and stride == 1:
        return nn.Identity()
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = _shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(torch.relu(self.bn1(self.conv1(x)))))
        return torch.relu(branch + self.downsample(x))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, neck: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, neck, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(neck)
        self.conv2 = nn.Conv2d(neck, neck, 3, stride, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(neck)
        self.conv3 = nn.Conv2d(neck, outputs, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(outputs)
        self.downsample = _shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        branch = torch.relu(self.bn2(self.conv2(torch.relu(self.bn1(self.conv1(x))))))
        return torch.relu(self.bn3(self.conv3(branch)) + self.downsample(x))


class ResNet(nn.Sequential):
    def __init__(self, channels: int, classes: int, depth: int = 18, widening: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.relu = nn.ReLU()
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        inputs = 64
        for number, length in enumerate(_STAGES[depth]):
            stage, width = nn.Sequential(), 64 << number
            for place in range(length):
                stride, outputs = 2 if number and not place else 1, width if depth < 50 else 4 * width
                stage.append(
                    Block(inputs, outputs, stride)
                    if depth < 50
                    else Bottleneck(inputs, width * widening, outputs, stride)
                )
                inputs = outputs
            self.add_module(f"layer{number + 1}", stage)
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.flatten = nn.Flatten()
        self.fc = nn.Linear(inputs, classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
