import contextlib
import io

import pytest
import torch
from torch import nn

from potluck.errors import PotluckError
from potluck.models.torchscript import dump_script
from potluck.models.vetting import check_script
from potluck.models.vision import build_vision_model
from tests.scripts import Plain, Reader, small_cnn, tampered


class Sequence(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(10, 8), nn.LSTM(8, 8)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, batch_first=True), 1)
        self.heads = nn.ModuleList([nn.Linear(8, 8), nn.GELU()])

    def forward(self, x):
        assert x.dim() == 2, "give token numbers"
        x = self.encoder(self.lstm(self.embedding(x))[0])
        for head in self.heads:
            x = head(x)
        return torch.einsum("abc->ac", x) + torch.zeros(1, device=x.device, dtype=x.dtype)


def test_ordinary_models_pass():
    mixed = nn.Sequential(
        nn.Conv2d(1, 2, 3, padding="same", padding_mode="reflect"),
        nn.Upsample(scale_factor=2.0),
        nn.GroupNorm(1, 2),
        nn.AdaptiveAvgPool2d(1),
    )
    for model in (small_cnn(), Sequence(), DropPath(), mixed, build_vision_model("resnet18", {}, 2)):
        assert check_script(dump_script(model), to_train=True) == []


@pytest.mark.filterwarnings("ignore")
def test_a_traced_model_passes_with_a_notice():
    traced = torch.jit.trace(small_cnn().eval(), torch.zeros(2, 1, 28, 28))
    assert "traced" in check_script(dump_script(traced), to_train=True)[0]


class DropPath(nn.Module):
    def forward(self, x):
        return torch.dropout(x * torch.empty_like(x).bernoulli_(0.9), 0.0, True) if self.training else x


class First(nn.Module):
    def __init__(self, layer, inputs=1):
        super().__init__()
        self.layer, self.inputs = layer, inputs

    def forward(self, x):
        return self.layer(*[x] * self.inputs, **({"need_weights": False} if self.inputs > 1 else {}))[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("layer", "random"),
    [
        *((layer, True) for layer in (nn.Dropout(), nn.Dropout1d(), nn.AlphaDropout(), nn.RReLU())),
        (nn.BatchNorm1d(4), True),
        (DropPath(), True),
        (First(nn.LSTM(4, 4, 2, dropout=0.1)), True),
        (First(nn.MultiheadAttention(4, 2, dropout=0.1), 3), True),
        *((layer, False) for layer in (nn.Dropout(0.0), nn.InstanceNorm1d(4), First(nn.GRU(4, 4)))),
        (nn.BatchNorm1d(4, track_running_stats=False), False),
    ],
)
def test_a_trace_in_training_mode_is_refused_where_the_mode_matters(layer, random):
    traced = dump_script(torch.jit.trace(layer, torch.zeros(2, 4, 4), check_trace=False))
    with pytest.raises(PotluckError, match="training mode") if random else contextlib.nullcontext():
        assert check_script(traced, to_train=True) == []


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("torch.save", "aten::save"),
        ("x.save", "aten::save"),
        ("self.set_", "aten::set_"),
        ('getattr(x, "save")', "getattr of save"),
        ("ops.aten.from_file", "aten::from_file"),
        ("ops.prim.rpc_async", "prim::rpc_async"),
        ("ops.prim.PythonOp", "prim::PythonOp"),
        ("ops.c10d.allreduce_", "c10d::allreduce_"),
        ("[torch][0].relu", "aten::"),
        ("__torch__.torch.classes.c10d.Work", "torch.classes.c10d"),
        ("fork", "fork"),
    ],
)
def test_what_reaches_outside_tensors_is_refused_by_name(call, name):
    with pytest.raises(PotluckError, match=f"uses {name}"):
        check_script(tampered(".py", b"torch.relu", call.encode()))


@pytest.mark.filterwarnings("ignore")
def test_other_files_are_refused_as_what_they_are():
    checkpoint, legacy, exported = io.BytesIO(), io.BytesIO(), io.BytesIO()
    torch.save(Plain().state_dict(), checkpoint)
    torch.save(Plain().state_dict(), legacy, _use_new_zipfile_serialization=False)
    torch.export.save(torch.export.export(Plain(), (torch.zeros(2, 3),)), exported)
    for content, cause in (
        (checkpoint.getvalue(), "pickled checkpoint"),
        (legacy.getvalue(), "pickled checkpoint"),
        (exported.getvalue(), r"\.pt2.*torch\.jit\.script"),
        (dump_script(Plain())[:-50], "cut short"),
        (tampered(".py", b"torch.relu", b"x" + b".a" * 1500), "is not TorchScript"),
        (dump_script(Reader("x")), "aten::from_file"),
        (tampered("data.pkl", b"collections\nOrderedDict", b"os\nsystem"), r"os\.system"),
        (tampered(".py", b"def forward", b"def __setstate__"), "__setstate__"),
    ):
        with pytest.raises(PotluckError, match=cause):
            check_script(content)
