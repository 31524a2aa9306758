import io
import struct

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from potluck.codecs import lowrank
from potluck.codecs.delta import (
    apply_delta,
    decode_delta,
    encode_delta,
    frame_delta,
    residual_of,
)
from potluck.codecs.payload import pack, unpack
from potluck.codecs.policy import Encoded
from potluck.errors import DivergedError, MalformedError
from potluck.models.layout import Entry, Layout
from potluck.models.weights import hash_weights

CODECS = ["none", "int8", "lowrank", "topk", "auto"]
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=80)


def layout_of(*shapes):
    return Layout(
        entries={
            f"t{i}": Entry(shape=s, role="parameter", dtype_name="float32") for i, s in enumerate(shapes)
        }
    )


def norm(weights):
    return sum(float(tensor.double().square().sum()) for tensor in weights.values()) ** 0.5


def decaying(rows, columns):
    """Like a real update: a few strong directions and a long tail."""
    rank = min(rows, columns)
    return torch.randn(rows, rank) / torch.arange(1, rank + 1) @ torch.randn(rank, columns)


class Awkward(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.embed, self.head = nn.Embedding(90, 40), nn.Linear(40, 90, bias=False)
        self.head.weight = self.embed.weight
        self.norm = nn.BatchNorm1d(40)
        self.scalar, self.empty = nn.Parameter(torch.tensor(-0.0)), nn.Parameter(torch.zeros(0, 3))
        self.frozen = nn.Parameter(torch.ones(5), requires_grad=False)
        self.register_buffer("mask", torch.tensor([True, False]))
        self.to(dtype)


shapes = st.lists(st.sampled_from([0, 1, 2, 3, 17, 40, 130]), max_size=3).map(tuple)


@pytest.mark.parametrize("codec", CODECS)
@seeded
@given(
    st.lists(shapes, min_size=1, max_size=3),
    st.sampled_from(["normal", "zero", "constant", "one value", "heavy tail"]),
    st.sampled_from([1e-15, 1e-4, 1.0, 1e9]),
    st.sampled_from([None, 2.0, 50.0, 5000.0]),
    st.integers(0, 2**32 - 1),
)
def test_any_update_decodes_to_something_nearer_than_nothing(codec, sizes, kind, scale, ratio, seed):
    torch.manual_seed(seed)
    layout, changes = layout_of(*sizes), {}
    for name, entry in layout.entries.items():
        values = torch.randn(entry.shape)
        single = (torch.arange(entry.size) == 0).reshape(entry.shape).float()
        kinds = {"normal": values, "zero": 0 * values, "constant": 0 * values + 1, "one value": single}
        changes[name] = scale * kinds.get(kind, values**5)
    before = norm(changes)
    delta = encode_delta(layout, changes, 7, codec, ratio, seed)
    assert delta == encode_delta(layout, changes, 7, codec, ratio, seed)
    assert len(delta) <= layout.largest_delta
    left = norm(residual_of(layout, changes, delta, 7))
    # Error feedback converges only if every step removes some of the error.
    assert left < before or before < 1e-17
    assert left <= {"none": 1e-17, "int8": 0.6 * before + 1e-17}.get(codec, before)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_replicas_stay_bit_exact_and_follow_the_master(codec, dtype):
    torch.manual_seed(0)
    model = Awkward(dtype)
    layout = Layout.of(model)
    master, published, replica = (layout.read(model) for _ in range(3))
    for name in layout.names("parameter"):
        master[name] += torch.randn_like(master[name])
    gap = norm(layout.changes(published, master.items()))
    master["norm.num_batches_tracked"] += 2**40 + 1
    master["norm.running_var"] *= 1e-7
    master["mask"] = ~master["mask"]
    for version in range(40):
        ratio = None if codec in ("none", "int8") else 8
        delta = encode_delta(
            layout, layout.changes(published, master.items()), version, codec, ratio, version
        )
        apply_delta(layout, published, decode_delta(layout, delta, version))
        apply_delta(layout, replica, decode_delta(layout, io.BytesIO(delta), version))
        assert hash_weights(replica) == hash_weights(published)
    assert norm(layout.changes(published, master.items())) < (0.05 if codec == "topk" else 1e-3) * gap
    assert all(torch.equal(replica[name], master[name]) for name in layout.names("buffer"))
    layout.write(model, replica)
    assert model.head.weight.dtype == dtype and model.head.weight is model.embed.weight
    assert torch.equal(model.head.weight, replica["embed.weight"].to(dtype))


def test_tied_tensors_travel_once_and_frozen_ones_not_at_all():
    layout = Layout.of(model := Awkward(torch.float32))
    old = layout.read(model)
    new = {name: tensor + 1 if tensor.is_floating_point() else tensor for name, tensor in old.items()}
    sent = {
        name
        for name, _ in decode_delta(
            layout, encode_delta(layout, layout.changes(old, new.items()), 0, "none"), 0
        )
    }
    assert sent == {
        "embed.weight",
        "scalar",
        *(f"norm.{key}" for key in ("weight", "bias", "running_mean", "running_var")),
    }


@pytest.mark.parametrize("codec", ["lowrank", "topk", "auto"])
@pytest.mark.parametrize("ratio", [20, 100, 300])
def test_the_ratio_is_met_and_the_budget_used(codec, ratio):
    torch.manual_seed(0)
    layout = layout_of((512, 784), (512,), (256, 64, 3, 3))
    changes = {
        "t0": decaying(512, 784),
        "t1": torch.randn(512),
        "t2": decaying(256, 576).reshape(256, 64, 3, 3),
    }
    assert (
        0.95 * ratio
        < layout.travelling_bytes / len(encode_delta(layout, changes, 0, codec, ratio))
        < 1.3 * ratio
    )


def test_lowrank_decodes_what_whole_number_arithmetic_gives():
    torch.manual_seed(0)
    payload = lowrank.Spectrum(decaying(200, 300), 150, torch.Generator()).encode(step=0.01)
    scale, rank = struct.unpack_from("<fH", payload)
    weights, left, right = np.split(
        unpack(payload[6:], rank * 501).view(np.int8).astype(np.int64), [rank, rank * 201]
    )
    exact = left.reshape(rank, 200).T @ (weights[:, None] * right.reshape(rank, 300))
    decoded = lowrank.decode(payload, layout_of((200, 300)).entries["t0"]).values()
    assert rank > 100
    assert np.array_equal(decoded.numpy(), exact.astype(np.float32) * np.float32(scale))


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1e30])
def test_an_update_that_is_not_finite_is_not_encoded(value):
    with pytest.raises(DivergedError, match="t0"):
        encode_delta(layout_of((2,)), {"t0": torch.tensor([1.0, value])}, 0, "auto")


ZEROS = Encoded("t0", "none", bytes(4 * 40 * 40))
HUGE_FACTORS = struct.pack("<fH", 1.0, 40) + pack(np.full(40 * 81, 127, np.int8))


@pytest.mark.parametrize(
    ("delta", "cause"),
    [
        (b"junk", "not a delta"),
        (frame_delta(1, []), "version 1, not 0"),
        (frame_delta(0, []) + b"x", "bytes follow"),
        (frame_delta(0, [(ZEROS, (40, 40))])[:-1], "cut short"),
        (frame_delta(0, [(ZEROS, (40, 40))] * 2), "twice"),
        (frame_delta(0, [(ZEROS, (1,))]), "shape"),
        (frame_delta(0, [(ZEROS._replace(name="other"), (40, 40))]), "no tensor of that name"),
        (frame_delta(0, [(ZEROS._replace(codec="pickle"), (40, 40))]), "codec"),
        (
            frame_delta(0, [(Encoded("t0", "int8", bytes(4) + pack(np.zeros(10**7, np.int8))), (40, 40))]),
            "size",
        ),
        (frame_delta(0, [(Encoded("t0", "lowrank", HUGE_FACTORS), (40, 40))]), "exactly"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_delta_is_refused_by_cause(delta, cause):
    with pytest.raises(MalformedError, match=cause):
        list(decode_delta(layout_of((40, 40)), delta, 0))


@pytest.mark.parametrize("codec", CODECS)
def test_damage_gives_a_refusal_or_the_right_shapes_and_never_a_crash(codec):
    torch.manual_seed(0)
    layout, generator = layout_of((40, 40), (3,)), np.random.default_rng(0)
    delta = encode_delta(layout, {"t0": decaying(40, 40), "t1": torch.ones(3)}, 0, codec, 20)
    for position in range(min(len(delta), 400)):
        damaged = bytearray(delta)
        damaged[position] = generator.integers(256)
        try:
            decoded = dict(decode_delta(layout, bytes(damaged), 0))
        except MalformedError:
            continue
        assert all(tensor.shape == layout.entries[name].shape for name, tensor in decoded.items())


def test_a_lone_value_in_a_wide_matrix_is_found():
    layout, lone = layout_of((300, 4000)), torch.zeros(300, 4000)
    lone[299, 1234] = 1.0
    for seed in range(5):
        delta = encode_delta(layout, {"t0": lone}, 0, "auto", None, seed)
        assert torch.allclose(dict(decode_delta(layout, delta, 0))["t0"], lone, atol=0.02)


def test_factors_add_up_and_measure_as_their_product_does():
    payload = lowrank.Spectrum(decaying(200, 300), 40, torch.Generator()).encode(step=0.01)
    factors, total = lowrank.decode(payload, layout_of((200, 300)).entries["t0"]), torch.ones(200, 300)
    factors.add_to(total, 0.3)
    assert torch.allclose(total, 1 + 0.3 * factors.values(), atol=1e-5)
    assert factors.norm() == pytest.approx(float(factors.values().norm()), rel=1e-4)


def test_huge_factors_that_cancel_measure_at_least_what_they_would_add():
    torch.manual_seed(0)
    left, right = torch.randint(-127, 128, (2, 2, 50)).float()
    factors = lowrank.Factors(
        torch.cat([left, left, left, left]),
        torch.cat([right, 2 * right, 4 * right, -7 * right]),
        1e9,
        (50, 50),
    )
    total = torch.zeros(50, 50)
    factors.add_to(total, 0.3)
    assert not factors.values().any() and factors.norm() > max(1e6, float(total.norm()) / 0.3)


def test_zero_factors_with_a_scale_that_would_overflow_are_refused():
    payload = struct.pack("<fH", 3e38, 1) + pack(np.ones(41, np.int8), np.zeros(40, np.int8))
    with pytest.raises(MalformedError, match="scale"):
        lowrank.decode(payload, layout_of((40, 40)).entries["t0"])


def test_only_the_changed_rows_of_an_embedding_table_travel():
    torch.manual_seed(0)
    layout, change, rows = layout_of((20_000, 64)), torch.zeros(20_000, 64), torch.randperm(20_000)[:300]
    change[rows] = decaying(300, 64)
    delta = encode_delta(layout, {"t0": change}, 0, "auto")
    decoded = dict(decode_delta(layout, delta, 0))["t0"]
    assert b"rows" in delta[:60] and torch.equal(decoded.any(1), change.any(1))
    assert (decoded - change).norm() < 0.05 * change.norm()
    torch.testing.assert_close(residual_of(layout, {"t0": change.clone()}, delta, 0)["t0"], change - decoded)
