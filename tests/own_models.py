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


class Recurrent(nn.Module):
    def __init__(self, input_shape, classes):
        super().__init__()
        self.gru, self.out = nn.GRU(input_shape[-1], 4, batch_first=True), nn.Linear(4, classes)

    def forward(self, x):
        return self.out(self.gru(x)[0][:, -1])


class Ranker(nn.Module):
    """It gives one logit, and has a score that is no mean over samples."""

    def __init__(self, input_shape):
        super().__init__()
        self.out = nn.Linear(input_shape[0], 1)

    def forward(self, x):
        return self.out(x)

    def metrics(self, output, target):
        return {"own_auc": (output[target == 1] > output[target == 0].T).float().mean()}
