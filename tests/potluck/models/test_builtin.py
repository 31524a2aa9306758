import pytest
import torch

from potluck.errors import PotluckError
from potluck.models.builtin import build_model


@pytest.mark.parametrize("name", ["mlp", "lenet", "cnn", "resnet18"])
@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 40, 33)])
def test_a_model_takes_its_shape_from_the_data_and_can_be_scripted(name, shape):
    model, x = build_model(name, {}, shape, 7).eval(), torch.rand(2, *shape)
    assert model(x).shape == (2, 7)
    assert torch.allclose(torch.jit.script(model)(x), model(x), atol=1e-5)


def test_sizes_and_keys_are_the_published_ones():
    resnet, lenet = (
        build_model("resnet18", {}, (3, 224, 224), 1000),
        build_model("lenet", {}, (1, 28, 28), 10),
    )
    assert [sum(p.numel() for p in model.parameters()) for model in (resnet, lenet)] == [11_689_512, 44_426]
    keys = resnet.state_dict().keys()
    assert len(keys) == 122
    assert keys >= {"conv1.weight", "layer1.1.bn2.running_var", "layer4.0.downsample.1.bias", "fc.bias"}


@pytest.mark.parametrize(
    ("name", "args", "shape", "cause"),
    [
        ("mlp", {"hiden": [3]}, (4,), 'Did you mean "hidden"'),
        ("mlp", {"hidden": 3}, (4,), "must be a list"),
        ("cnn", {}, (784,), "does not fit the model"),
        ("lenet", {}, (1, 8, 8), "at least 16x16"),
    ],
)
def test_a_model_that_cannot_be_built_says_why(name, args, shape, cause):
    with pytest.raises(PotluckError, match=cause):
        build_model(name, args, shape, 2)
