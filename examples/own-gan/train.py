"""A GAN: two modules, each with its optimiser. The data is an .npz with images `x`."""

import sys

import numpy as np
import torch
from torch import nn
from torch.nn.functional import softplus

import potluck

NOISE = 32


def train_one_epoch(images):
    total = 0.0
    for rows in torch.randperm(len(images)).split(64):
        fakes = generator(torch.randn(len(rows), NOISE))
        critic_optimizer.zero_grad()
        (softplus(-critic(images[rows])) + softplus(critic(fakes.detach()))).mean().backward()
        critic_optimizer.step()
        generator_optimizer.zero_grad()
        loss = softplus(-critic(fakes)).mean()
        loss.backward()
        generator_optimizer.step()
        total += loss.item() * len(rows)
    return total / len(images)


if __name__ == "__main__":
    with np.load(potluck.data_path(sys.argv[1] if sys.argv[1:] else "clothes.npz")) as file:
        images = torch.from_numpy(file["x"]).flatten(1) / 127.5 - 1
    generator = nn.Sequential(nn.Linear(NOISE, 256), nn.LeakyReLU(0.2), nn.Linear(256, 784), nn.Tanh())
    critic = nn.Sequential(nn.Linear(784, 256), nn.LeakyReLU(0.2), nn.Linear(256, 1))
    generator_optimizer = torch.optim.Adam(generator.parameters(), 2e-4, (0.5, 0.999))
    critic_optimizer = torch.optim.Adam(critic.parameters(), 2e-4, (0.5, 0.999))
    for round in potluck.rounds({"generator": generator, "critic": critic}, alone=10):
        round.report(samples=len(images), train_loss=train_one_epoch(images))
    torch.save(generator.state_dict(), "generator.pt")
