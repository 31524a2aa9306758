"""VGG networks (Simonyan and Zisserman, 2014), with torchvision's `state_dict` keys."""

from __future__ import annotations

from torch import nn

_STAGES = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}


class VGG(nn.Sequential):
    def __init__(self, classes: int, depth: int, normalised: bool, dropout: float = 0.5) -> None:
        super().__init__()
        self.features, inputs = nn.Sequential(), 3
        for width, length in zip((64, 128, 256, 512, 512), _STAGES[depth]):
            for _ in range(length):
                convolution = nn.Conv2d(inputs, width, 3, padding=1)
                nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
                self.features.extend([convolution, *[nn.BatchNorm2d(width)] * normalised, nn.ReLU()])
                inputs = width
            self.features.append(nn.MaxPool2d(2))
        self.avgpool = nn.AdaptiveAvgPool2d(7)
        self.flatten = nn.Flatten()
        dense = nn.Linear(512 * 7 * 7, 4096), nn.Linear(4096, 4096), nn.Linear(4096, classes)
        self.classifier = nn.Sequential()
        for layer in dense:
            nn.init.normal_(layer.weight, std=0.01)
            self.classifier.extend([layer] if layer is dense[-1] else [layer, nn.ReLU(), nn.Dropout(dropout)])
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)
