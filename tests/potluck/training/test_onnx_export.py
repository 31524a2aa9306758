import json
import os
import sys

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import potluck
from potluck.errors import PotluckError
from potluck.export_files import replacing_export
from potluck.models.torchscript import dump_script, load_script
from potluck.training.exports import About
from potluck.training.onnx_export import export_onnx
from tests import exports, samples
from tests.hub import VIEWER

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
SMALL = About(round=1, recipe=samples.recipe((3,)))


def run(content, **feed):
    import onnxruntime

    return onnxruntime.InferenceSession(content).run(None, feed)[0]


def exported(job):
    content = export_onnx(job.engine.model, About(round=1, recipe=job.recipe))
    model = onnx.load_from_string(content)
    assert [opset.version for opset in model.opset_import] == [16]
    assert {one.type.tensor_type.shape.dim[0].dim_param for one in model.graph.input} == {"batch"}
    return content, {entry.key: entry.value for entry in model.metadata_props}


def chances(predictions):
    return [list(one["probabilities"].values()) for one in predictions]


def softmax(logits):
    return torch.tensor(logits).softmax(1).numpy()


@pytest.mark.parametrize(
    "model", ["mlp", "cnn", *(pytest.param(name, marks=pytest.mark.slow) for name in ("resnet18", VIEWER))]
)
def test_images_need_only_what_the_metadata_says(tmp_path, hub, model):
    job, _, _ = exports.photos(tmp_path, model, side=44)  # cnn then pools 11 pixels to 8
    expected = chances(job.load().predict(job.x[:7]))
    content, metadata = exported(job)
    preparation = json.loads(metadata["preparation"])
    assert json.loads(metadata["classes"]) == ["dark", "light"] and preparation["shape"] == [3, 48, 48]
    x = job.x[:7].astype(np.float32) / preparation["divide_uint8_by"]
    np.testing.assert_allclose(softmax(run(content, x=x)), expected, atol=1e-4)


def test_a_tables_graph_scales_fills_and_gives_real_units(tmp_path):
    job, _, rows = exports.regression(tmp_path)
    expected = [one["value"] for one in job.load().predict(rows)]
    content, metadata = exported(job)
    preparation = json.loads(metadata["preparation"])
    assert preparation["columns"] == ["size", "colour"] and "classes" not in metadata
    x = [[row["size"], preparation["categories"]["colour"].index(row["colour"])] for row in rows]
    np.testing.assert_allclose(run(content, x=np.array(x, np.float32)), expected, rtol=1e-4)


def test_a_forecast_takes_windows(tmp_path):
    job, _, windows = exports.forecast(tmp_path)
    expected = [one["value"] for one in job.load().predict(windows)]
    x = np.array([[[row["load"]] for row in window] for window in windows], np.float32)
    np.testing.assert_allclose(run(exported(job)[0], x=x), expected, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("tune", ["all", "lora"])
def test_a_text_classifier_takes_its_tokenisers_tensors(tmp_path, hub, tune):
    job, _, texts = exports.texts(tmp_path, tune)
    model = job.load()
    expected, (content, metadata) = chances(model.predict(texts)), exported(job)
    assert json.loads(metadata["preparation"])["tokenizer"].startswith("hf:tests/reader@")
    model.tokenizer.pad_token = "<end>"
    feed = model.tokenizer(texts, padding=True, return_token_type_ids=True, return_tensors="np")
    np.testing.assert_allclose(softmax(run(content, **feed)), expected, atol=1e-5)


def test_torchscript_is_converted_too():
    model = load_script(dump_script(nn.Sequential(nn.Linear(3, 2), nn.Dropout())))
    x = torch.rand(9, 3)
    np.testing.assert_allclose(
        run(export_onnx(model, SMALL), x=x.numpy()), model.eval()(x).detach(), atol=1e-6
    )


class Odd(nn.Linear):
    def __init__(self, then):
        super().__init__(3, 2)
        self.then = then

    def forward(self, x):
        return self.then(super().forward(x))


@pytest.mark.parametrize(
    ("then", "words"),
    [
        (
            lambda y: y + len(y),
            "not the same: on a batch of 1, onnxruntime gives outputs that differ by up to 1",
        ),
        (lambda y: torch.stack([y[n] for n in range(len(y))]), "cannot be turned into ONNX"),
        (torch.digamma, "cannot be turned into ONNX at opset 16 .*digamma"),
        (lambda y: y / 0, "not finite"),
    ],
)
def test_a_model_that_onnx_would_change_is_refused(then, words):
    with pytest.raises(PotluckError, match=words):
        export_onnx(Odd(then), SMALL)


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(PotluckError, match=r"pip install 'potluck-train\[onnx\]'"):
        export_onnx(nn.Linear(3, 2), SMALL)


def test_only_an_earlier_round_of_the_same_job_is_replaced(tmp_path):
    def write(number, origin):
        with replacing_export(tmp_path / "a.onnx") as fresh:
            about = About(round=number, origin=origin, recipe=SMALL.recipe)
            fresh.write_bytes(export_onnx(nn.Linear(3, 2), about))
        return sorted(path.name for path in tmp_path.iterdir())

    assert write(1, "one") == write(2, "one") == ["a.onnx"]
    assert write(3, "other") == ["a.1.onnx", "a.onnx"]
    with pytest.raises(PotluckError, match="ONNX is for other runtimes"):
        potluck.load(tmp_path / "a.onnx")
    (tmp_path / "a.onnx").write_bytes(b"\x08\x07somebody's own")
    with pytest.raises(PotluckError, match="is no export of Potluck's"):
        write(4, "one")


@pytest.mark.slow
def test_the_command_exports_and_keeps_torchscript_in_its_sandbox(federation, tmp_path):
    job = federation.serve().submit(samples.job())
    path = tmp_path / "a.onnx"
    assert federation.cli("export", job, "--round", 0, "-o", path).returncode == 0
    model = potluck.load(federation.export(job, round=0))
    x = torch.rand(3, 1, 28, 28)
    np.testing.assert_allclose(run(path.read_bytes(), x=x.numpy()), model(x).detach(), atol=1e-5)

    (script := tmp_path / "own.pt").write_bytes(dump_script(nn.Sequential(nn.Flatten(), nn.Linear(784, 10))))
    job = federation.submit({**samples.job(), "model": {"file": str(script)}})
    command = "export", job, "--round", 0, "-o", tmp_path / "own.onnx"
    samples.one_error(federation.cli(*command), "--allow-unsandboxed-models")
    assert not (tmp_path / "own.onnx").exists()
    federation.server.stop()
    assert federation.serve("--allow-unsandboxed-models").cli(*command).returncode == 0
    assert run((tmp_path / "own.onnx").read_bytes(), x=x[:, 0].numpy()).shape == (3, 10)
