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


def test_training_starts_from_the_residual_and_the_changes_include_it():
    engine = LocalEngine(made := recipe((3,)), torch.device("cpu"))
    weights, data = (
        engine.first_weights(),
        Blocks.of(Dataset(torch.rand(8, 3).numpy(), (torch.arange(8) % 2).numpy())),
    )
    residual = {name: torch.randn_like(tensor) for name, tensor in weights.items()}
    ahead, rest = (
        {n: weights[n] + residual[n] for n in weights},
        (data, Plan(spec=made.train, seed=0), {}, lambda *_: True),
    )
    expected = {name: change + residual[name] for name, change in engine.train(ahead, *rest).changes.items()}
    torch.testing.assert_close(engine.train(weights, *rest, residual).changes, expected)
