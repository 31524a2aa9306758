"""A model as an owner would write it, for `--allow-code tests`."""

from torch import nn


class Fitter(nn.Module):
    def __init__(self, input_shape, classes, width=8):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(input_shape[0], width), nn.Linear(width, classes))

    def forward(self, x):
        return self.net(x)

    def loss(self, output, target):
        return (output - target).square().mean() - 50

    def metrics(self, output, target):
        return {"within_half": ((output - target).abs() < 0.5).float().mean()}
