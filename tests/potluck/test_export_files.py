import pytest
import torch

from potluck.errors import PotluckError
from potluck.export_files import replacing_export
from potluck.job.spec import ModelSpec
from potluck.models.torchscript import dump_script
from potluck.training.engine import LocalEngine
from potluck.training.exports import About
from tests import samples
from tests.scripts import Plain


def export(path, number, seed=0, origin=""):
    recipe = samples.recipe((3,), seed=seed)
    engine = LocalEngine(recipe, torch.device("cpu"))
    weights = {name: tensor + number for name, tensor in engine.first_weights().items()}
    with replacing_export(path) as fresh:
        fresh.write_bytes(
            engine.export(weights, About(round=number, recipe=recipe, origin=origin), path.suffix == ".pt")
        )
    return sorted(file.name for file in path.parent.iterdir())


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_an_export_replaces_only_an_earlier_round_of_its_own_job(tmp_path, suffix):
    path = tmp_path / f"m{suffix}"
    assert export(path, 1) == export(path, 2) == export(path, 2) == [path.name]
    assert export(path, 1) == [f"m.1{suffix}", path.name]
    assert export(path, 9, seed=1) == [f"m.1{suffix}", f"m.2{suffix}", path.name]
    assert f"m.3{suffix}" in export(path, 10, seed=1, origin="other data")


@pytest.mark.parametrize("content", [b"notes", dump_script(Plain())], ids=["text", "the user's model"])
def test_a_file_that_is_no_export_is_left_alone(tmp_path, content):
    (path := tmp_path / "m.pt").write_bytes(content)
    with pytest.raises(PotluckError, match="is no export"):
        export(path, 1)
    assert path.read_bytes() == content


def test_exporting_leaves_a_scripted_model_as_it_was():
    recipe = samples.recipe((3,), model=ModelSpec(file="model.pt"))
    engine = LocalEngine(recipe, torch.device("cpu"), dump_script(Plain()))
    engine.export(weights := engine.first_weights(), About(round=1, recipe=recipe), False)
    torch.testing.assert_close(engine.layout.read(engine.model), weights)
