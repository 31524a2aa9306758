import copy

import numpy as np
import pytest
import torch
from potluck.training.batches import Batches
from torch import nn

from potluck.data.dataset import Dataset
from potluck.errors import DivergedError
from potluck.job.spec import TrainSpec
from potluck.training.loop import train

CPU = torch.device("cpu")


def batches(count):
    return Batches(
        Dataset.checked(np.random.default_rng(0).normal(size=(count, 3)), np.arange(count) % 2), CPU
    )


def test_the_proximal_term_is_that_of_fedprox():
    torch.manual_seed(0)
    model, data = nn.Linear(3, 2), batches(8)
    by_hand, start = copy.deepcopy(model), [p.detach().clone() for p in model.parameters()]
    train(model, data, TrainSpec(lr=0.3, momentum=0.0, local_steps=5), seed=0, proximal_mu=2.0)
    optimizer, (x, y) = torch.optim.SGD(by_hand.parameters(), lr=0.3), data.take(torch.arange(8))
    for _ in range(5):
        optimizer.zero_grad()
        distance = sum((p - s).square().sum() for p, s in zip(by_hand.parameters(), start, strict=True))
        (nn.functional.cross_entropy(by_hand(x), y) + 2.0 / 2 * distance).backward()
        optimizer.step()
    assert torch.allclose(model.weight, by_hand.weight, atol=1e-6)


def test_an_epoch_sees_every_sample_and_leaves_batchnorm_no_single_one():
    trained = train(
        nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)), batches(65), TrainSpec(local_epochs=2.0), 0
    )
    assert (trained.samples, trained.steps, trained.completed) == (130, 4, 1.0)


def test_work_can_be_cut_short():
    trained = train(nn.Linear(3, 2), batches(100), TrainSpec(batch_size=10), 0, go_on=lambda done: done < 0.3)
    assert (trained.steps, trained.completed) == (3, 0.3)


def test_divergence_is_reported():
    with pytest.raises(DivergedError):
        train(
            nn.Sequential(nn.Linear(3, 9), nn.Linear(9, 2)), batches(64), TrainSpec(lr=1e30, local_steps=5), 0
        )


def test_pixels_are_scaled_and_channels_go_first():
    pixels = np.zeros((1, 8, 9, 3), np.uint8)
    pixels[0, 1, 2] = [255, 0, 51]
    x, _ = Batches(Dataset.checked(pixels, np.zeros(1)), CPU).take(torch.tensor([0]))
    assert x.shape == (1, 3, 8, 9) and x[0, :, 1, 2].tolist() == pytest.approx([1, 0, 0.2])
