import os
from pathlib import Path

import pytest
import safetensors.torch
import torch

import potluck
from benchmarks.rig.federation import run
from potluck.errors import PotluckError
from potluck.job.model_names import RESNETS, VGGS
from potluck.models.layout import Layout
from potluck.models.starting import overlay
from potluck.models.vision import build_vision_model

PYTHON = os.environ.get("TORCHVISION_PYTHON")
COMPARISON = """
import sys, torch, torchvision
from potluck.models.vision import build_vision_model
for name in sys.argv[1:]:
    small = name in ("resnet34", "wide_resnet50_2", "vgg11_bn")
    with torch.device("cpu" if small else "meta"):
        ours, theirs = build_vision_model(name, {}, 7), torchvision.models.get_model(name, num_classes=7)
    theirs.load_state_dict(ours.state_dict())
    if small:
        x = torch.randn(2, 3, 64, 64)
        torch.testing.assert_close(ours.eval()(x), theirs.eval()(x))
print(*build_vision_model("mobilenet_v3_small", {"dropout": 0.1}, 7)(x).shape)
"""


@pytest.mark.skipif(not PYTHON, reason="needs torchvision: set TORCHVISION_PYTHON to a Python that has it")
@pytest.mark.slow
def test_our_families_are_torchvisions_and_other_names_go_to_it():
    root = str(Path(potluck.__file__).parents[1])
    result = run(PYTHON, "-c", COMPARISON, *RESNETS, *VGGS, variables={"PYTHONPATH": root})
    assert result.stdout == "2 7\n", result.stderr


def test_a_job_cannot_make_torchvision_download_anything():
    with pytest.raises(PotluckError, match=r"no argument .weights.*\[model\] weights"):
        build_vision_model("mobilenet_v2", {"weights": "DEFAULT"}, 2)


def test_starting_weights_may_have_another_last_layer_and_nothing_else(tmp_path):
    given, model = (
        build_vision_model("resnet18", {}, 1000).state_dict(),
        build_vision_model("resnet18", {}, 2),
    )
    weights, path = Layout.of(model).read(model), tmp_path / "start.safetensors"
    safetensors.torch.save_file(given, path)
    assert '"fc", so it starts afresh' in overlay(weights, path)[0]
    assert torch.equal(weights["conv1.weight"], given["conv1.weight"]) and Layout.of(model).fits(weights)
    safetensors.torch.save_file({**given, "conv1.weight": torch.zeros(1)}, path)
    with pytest.raises(PotluckError, match=r"conv1\.weight has shape \[1\]"):
        overlay(weights, path)
    torch.save(given, path)
    with pytest.raises(PotluckError, match="pickled"):
        overlay(weights, path)


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module.", "model._orig_mod."])
def test_starting_weights_load_from_behind_a_wrapper(tmp_path, prefix):
    weights, given = {"0.weight": torch.zeros(2), "1.weight": torch.zeros(2)}, torch.ones(2)
    safetensors.torch.save_file({prefix + name: given.clone() for name in weights}, tmp_path / "start")
    assert overlay(weights, tmp_path / "start") == []
    assert all(torch.equal(tensor, given) for tensor in weights.values())
