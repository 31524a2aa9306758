import pytest
import torch

from potluck.data.blocks import Blocks
from potluck.data.dataset import Dataset
from potluck.job.spec import ModelSpec
from potluck.models.building import build
from potluck.training.engine import LocalEngine
from potluck.training.loop import Plan
from tests.samples import recipe, training


@pytest.mark.parametrize("name", ["mlp", "lenet", "cnn"])
def test_a_rounds_changes_are_those_of_a_plain_loop(name):
    train = training(lr=0.01, weight_decay=1e-5, local_epochs=4.0)
    made = recipe((1, 28, 28), model=ModelSpec(name=name), train=train)
    engine, model = LocalEngine(made, torch.device("cpu")), build(made).module
    start, x, y = engine.first_weights(), torch.rand(32, 1, 28, 28), torch.arange(32) % 2
    data = Blocks.of(Dataset(x.numpy(), y.numpy()))
    changes = engine.train(start, data, Plan(spec=train, seed=0), {}, lambda *_: True).changes

    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=1e-5)
    for _ in range(4):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    for key, parameter in model.named_parameters():
        expected = parameter.detach() - start[key]
        assert changes[key].is_contiguous() and (changes[key] - expected).norm() < 0.02 * expected.norm()
