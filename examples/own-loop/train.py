"""Do two pictures show the same kind of clothing? A plain loop, with its own Dataset and its own loss.

The data is an .npz with images `x` and labels `y`, as `coordinator partition` writes it.
"""

import sys

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import potluck


class Pairs(Dataset):
    """Each picture with another, of the same kind in half of the cases."""

    def __init__(self, path):
        with np.load(path) as file:
            self.x, labels = torch.from_numpy(file["x"]).flatten(1) / 255, file["y"]
        draw, kinds = np.random.default_rng(0), {kind: np.flatnonzero(labels == kind) for kind in set(labels)}
        self.partners = [
            draw.choice(kinds[label]) if row % 2 else draw.integers(len(labels))
            for row, label in enumerate(labels)
        ]
        self.same = torch.from_numpy(labels == labels[self.partners]).float()

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        return self.x[row], self.x[self.partners[row]], self.same[row]


class Twins(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Sequential(
            nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 32)
        )

    def forward(self, left, right):
        return nn.functional.pairwise_distance(self.embed(left), self.embed(right))


def contrastive_loss(distance, same):
    return (same * distance**2 + (1 - same) * (1 - distance).clamp(min=0) ** 2).mean()


def train_one_epoch(model, data, optimizer):
    total = 0.0
    for left, right, same in DataLoader(data, batch_size=64, shuffle=True):
        optimizer.zero_grad()
        loss = contrastive_loss(model(left, right), same)
        loss.backward()
        optimizer.step()
        total += loss.item() * len(same)
    return total / len(data)


if __name__ == "__main__":
    data = Pairs(potluck.data_path(sys.argv[1] if sys.argv[1:] else "clothes.npz"))
    model = Twins()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for round in potluck.rounds(model, alone=10):
        loss = train_one_epoch(model, data, optimizer)
        round.report(samples=len(data), train_loss=loss)
    torch.save(model.state_dict(), "twins.pt")
