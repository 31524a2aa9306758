import pytest
import torch
from torch import nn

from edge_agent.serving.folding import fold_batch_norms
from potluck.models.builtin import build_model
from potluck.models.resnet import ResNet


@pytest.mark.parametrize(
    "make", [lambda: ResNet(3, 5), lambda: ResNet(3, 5, 50), lambda: build_model("cnn", {}, (3, 32, 32), 5)]
)
@torch.no_grad()
def test_a_folded_model_gives_the_same_answers_with_no_batch_norm(make):
    torch.manual_seed(0)
    model, x = make(), torch.rand(4, 3, 32, 32)
    for norm in (module for module in model.modules() if isinstance(module, nn.BatchNorm2d)):
        for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            tensor.uniform_(0.5, 1)
    before = model.eval()(x)
    fold_batch_norms(model)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in model.modules())
    torch.testing.assert_close(model(x), before, rtol=1e-4, atol=1e-4 * float(before.abs().max()))
