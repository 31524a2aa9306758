"""Trains a module on the federation. Start `coordinator serve` and an agent first."""

import torch
from torch import nn

import potluck

x = torch.randn(5000, 2)
y = (x[:, 0] * x[:, 1] > 0).long()  # NumPy arrays do as well

model = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 2))
trained = potluck.train(model, x, y, epochs=5, lr=0.1)
print(f"accuracy: {(trained(x).argmax(1) == y).float().mean():.1%}")
