"""TorchScript for tests, fair and foul."""

import io
import zipfile

import torch
from torch import nn

from potluck.models.torchscript import dump_script


def small_cnn():
    torch.manual_seed(0)
    features = nn.Conv2d(1, 8, 5, stride=2), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*features, nn.Flatten(), nn.Dropout(0.1), nn.Linear(8 * 6 * 6, 10))


class Reader(nn.Module):
    def __init__(self, path):
        super().__init__()
        self.linear, self.path = nn.Linear(3, 2), str(path)

    def forward(self, x):
        return self.linear(x) + torch.from_file(self.path, False, 1, dtype=torch.uint8)


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 2)

    def forward(self, x):
        return torch.relu(self.linear(x))


def tampered(suffix, old, new):
    """As no compiler would have written it."""
    result, changed = io.BytesIO(), False
    with zipfile.ZipFile(io.BytesIO(dump_script(Plain()))) as source, zipfile.ZipFile(result, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            changed |= name.endswith(suffix) and old in content
            target.writestr(name, content.replace(old, new) if name.endswith(suffix) else content)
    assert changed
    return result.getvalue()
