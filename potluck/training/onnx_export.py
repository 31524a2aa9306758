"""A model as ONNX, which is given out only if onnxruntime then computes what PyTorch does."""

from __future__ import annotations

import io
import json
import os
import warnings
from typing import Any, Dict, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from potluck import __version__
from potluck.errors import PotluckError
from potluck.export_files import ABOUT_KEY
from potluck.inputs.arrays import ArrayInputs
from potluck.inputs.table import TableInputs
from potluck.inputs.text import Tokens
from potluck.job.recipe import Recipe
from potluck.models.torchscript import cause_of, is_scripted, trace
from potluck.models.transformer import Transformer
from potluck.training.exports import About, Prepared

Feed = Dict[str, NDArray[Any]]

OPSET = 16  # the newest that JetPack 5's TensorRT reads
_TRACED_BATCH, _CHECKED_BATCHES = 2, (1, 5)
_TOLERANCE = 1e-3  # of the largest output
_LARGEST = 2**31 - 2**24  # protobuf's limit, less room for the graph
_TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_INSTEAD = "Export it as .safetensors"


def check_exportable(recipe: Recipe) -> None:
    if recipe.task.generates:
        raise PotluckError(
            "a model that writes text is not exported as ONNX. Export it to a folder, which `edge-agent "
            "serve` and transformers load."
        )
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnx  # noqa: F401
        import onnxruntime
    except ImportError:
        raise PotluckError(
            "ONNX needs an extra where the coordinator runs: pip install 'potluck-train[onnx]'."
        ) from None
    onnxruntime.disable_telemetry_events()


def export_onnx(model: nn.Module, about: About) -> bytes:
    """It uses `model` up, since layers are exchanged for ones that ONNX has."""
    check_exportable(recipe := about.recipe)
    if sum(tensor.numel() * tensor.element_size() for tensor in model.parameters()) > _LARGEST:
        raise PotluckError(f"one ONNX file holds up to 2 GB, and this model is larger. {_INSTEAD}.")
    graph = _graph(recipe, model).eval()
    feeds = [_made_up(recipe, model, samples) for samples in (_TRACED_BATCH, *_CHECKED_BATCHES)]
    try:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of values that a trace fixes, which is what the check is for
            expected = [graph(*_arguments(feed)).numpy() for feed in feeds]
            content = _described(_converted(graph, model, feeds[0]), about, expected[0].shape)
        found = _run(content, feeds)
    except Exception as error:  # the exporter and the runtime raise many kinds
        raise PotluckError(
            f"this model cannot be turned into ONNX at opset {OPSET} ({cause_of(error).rstrip('. ')[:300]}). "
            f"{_INSTEAD}."
        ) from None
    for ours, theirs in zip(expected, found):
        _compare(ours, theirs, recipe)
    return content


class _Named(nn.Module):
    """Gives a model from the Hub its tensors by name."""

    def __init__(self, model: Transformer, names: Sequence[str]) -> None:
        super().__init__()
        # The exporter finds weights by `state_dict`, and a Transformer's own leaves some out.
        self.inner, self._forward, self._names = model.inner, model.forward, names

    def forward(self, *tensors: Tensor) -> Tensor:
        return self._forward(dict(zip(self._names, tensors)))


class _FromTokens(nn.Module):
    def __init__(self, recipe: Recipe, model: Transformer) -> None:
        super().__init__()
        self.prepared = Prepared(recipe, _Named(model, _TOKEN_INPUTS))

    def forward(self, *tensors: Tensor) -> Tensor:
        return self.prepared.in_own_units(self.prepared.model(*tensors))


def _graph(recipe: Recipe, model: nn.Module) -> nn.Module:
    if not isinstance(model, Transformer):
        return Prepared(recipe, model)
    return _FromTokens(recipe, model) if recipe.options.text else Prepared(recipe, _Named(model, ["x"]))


def _made_up(recipe: Recipe, model: nn.Module, samples: int) -> Feed:
    """Texts have another length in each batch, and padding. Rows have each sort of cell."""
    inputs, chance = recipe.inputs, np.random.default_rng(samples)
    if isinstance(inputs, Tokens):
        assert isinstance(model, Transformer)
        places = np.arange(min(inputs.length, 3 + 4 * samples))
        mask = (places < np.linspace(len(places), 2, samples)[:, None]).astype(np.int64)
        tensors = [chance.integers(model.inner.config.vocab_size, size=mask.shape), mask]
        return dict(zip(_TOKEN_INPUTS, tensors + [mask * (places > 1)] * model.paired))
    shape = (samples, *inputs.tensor_shape)
    if inputs.whole_numbers:
        return {"x": chance.integers(2, size=shape)}
    if isinstance(inputs, ArrayInputs):
        return {"x": chance.uniform(0, 255 if inputs.level == "wide" else 1, shape).astype(np.float32)}
    columns = [
        chance.integers(len(feature.categories) + 1, size=shape[:-1])
        if feature.kind == "category"
        else np.where(
            chance.random(shape[:-1]) < 0.2 * feature.flagged, np.nan, chance.normal(*usual, shape[:-1])
        )
        for feature in inputs.features
        for usual in zip(feature.mean, feature.spread)
    ]
    return {"x": np.stack(columns, -1).astype(np.float32)}


def _arguments(feed: Feed) -> tuple[Tensor, ...]:
    return tuple(map(torch.tensor, feed.values()))


def _converted(graph: nn.Module, model: nn.Module, feed: Feed) -> bytes:
    if isinstance(model, Transformer) and model.adapted:
        model.inner = model.inner.merge_and_unload()
    if is_scripted(model):  # the exporter's own trace cannot enter one
        graph = trace(graph, _arguments(feed))
    else:
        _fix_pools(graph, feed)
    axes = {name: {0: "batch", **({} if name == "x" else {1: "tokens"})} for name in feed}
    # The newer exporter starts at opset 18. Before torch 2.5 there is only the older one.
    older: dict[str, Any] = {"dynamo": False} if torch.__version__ >= "2.5" else {}
    file: Any = io.BytesIO()
    torch.onnx.export(
        graph,
        _arguments(feed),
        file,
        input_names=list(feed),
        output_names=["output"],
        dynamic_axes={**axes, "output": {0: "batch"}},
        opset_version=OPSET,
        **older,
    )
    return bytes(file.getvalue())


def _fix_pools(graph: nn.Module, feed: Feed) -> None:
    """ONNX has no adaptive pooling, but for images of one size that is a product with two fixed matrices."""

    def fix(pool: Any, given: tuple[Tensor, ...], output: Tensor) -> None:
        if output.shape[-2:] != (1, 1):
            rows, columns = (
                nn.functional.adaptive_avg_pool1d(torch.eye(side), wanted)
                for side, wanted in zip(given[0].shape[-2:], output.shape[-2:])
            )
            down = rows.T.contiguous()
            pool.forward = lambda x: down @ x @ columns

    hooks = [m.register_forward_hook(fix) for m in graph.modules() if type(m) is nn.AdaptiveAvgPool2d]
    graph(*_arguments(feed))
    for hook in hooks:
        hook.remove()


def _described(content: bytes, about: About, output_shape: Sequence[int]) -> bytes:
    import onnx

    model, recipe = onnx.load_from_string(content), about.recipe
    model.producer_name, model.producer_version = "potluck", __version__
    for side, size in zip(model.graph.output[0].type.tensor_type.shape.dim[1:], output_shape[1:]):
        side.dim_value = size  # the exporter loses track of it after a reshape
    metadata = {
        ABOUT_KEY: about.dump(),
        "task": recipe.task_name,
        "preparation": json.dumps(_preparation(recipe)),
    }
    if recipe.targets.form in ("classes", "sets"):
        metadata["classes"] = json.dumps(recipe.targets.class_names)
    onnx.helper.set_model_props(model, metadata)
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())


def _preparation(recipe: Recipe) -> dict[str, Any]:
    """What is left for the caller to do. The graph crops, scales and normalises."""
    inputs = recipe.inputs
    if isinstance(inputs, Tokens):
        return {"columns": inputs.columns, "tokenizer": inputs.tokenizer, "max_length": inputs.length}
    if isinstance(inputs, TableInputs):
        dates = [feature.name for feature in inputs.features if feature.kind == "date"]
        return {"columns": inputs.column_names, "categories": inputs.categories, "dates": dates}
    return {
        "shape": inputs.tensor_shape,
        "divide_uint8_by": 1 if inputs.level == "wide" or inputs.whole_numbers else 255,
        **({"resample": "bicubic" if inputs.bicubic else "bilinear"} if inputs.raw_forms else {}),
    }


def _run(content: bytes, feeds: Sequence[Feed]) -> list[NDArray[Any]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return [session.run(None, feed)[0] for feed in feeds]


def _compare(ours: NDArray[Any], theirs: NDArray[Any], recipe: Recipe) -> None:
    if not np.isfinite(ours).all():
        raise PotluckError("the model gives numbers that are not finite. Export an earlier round.")
    if ours.shape != theirs.shape:
        difference = f"shape {list(theirs.shape)} in place of {list(ours.shape)}"
    else:
        # Each target by its own spread, so that a large mean or a large neighbour hides no difference.
        ours, theirs = ours.reshape(len(ours), -1), theirs.reshape(len(ours), -1)
        mean, spread = (np.resize(v, ours.shape[1]) for v in (recipe.targets.mean, recipe.targets.spread))
        scale = max(np.abs((ours - mean) / spread).max(), 0.01) * spread
        if (np.abs(ours - theirs) <= _TOLERANCE * scale + 4 * np.spacing(np.abs(ours))).all():
            return
        difference = f"outputs that differ by up to {np.abs(ours - theirs).max():.3g}"
    raise PotluckError(
        f"as ONNX this model is not the same: on a batch of {len(ours)}, onnxruntime gives {difference}. It "
        f"may branch on its input or on the batch's size. {_INSTEAD}."
    )
