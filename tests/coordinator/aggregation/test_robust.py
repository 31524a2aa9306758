import os

import numpy as np
import pytest
import torch
from flwr.serverapp import strategy as flower

from coordinator.aggregation import bridge, combine
from coordinator.aggregation.arrival import measure, norms
from coordinator.aggregation.building import build_strategy
from coordinator.aggregation.strategies import check_memory, check_strategy, min_updates
from coordinator.aggregation.update import Update
from coordinator.jobs.recipes import suited_to_strategy
from potluck.codecs.delta import encode_delta
from potluck.errors import PotluckError
from potluck.job.parsing import parse_spec
from potluck.models.builtin import build_model
from potluck.models.layout import Layout
from tests import samples

MODEL = build_model("cnn", {"channels": [3]}, (1, 4, 4), 2)
LAYOUT = Layout.of(MODEL)
MASTER = LAYOUT.read(MODEL)
NAMES = LAYOUT.names("parameter")


def spec_for(name="FedAvg", args=None, **tables):
    return parse_spec(samples.job(local="x", strategy={"name": name, "args": args or {}}, **tables))


def noise(scale):
    return {name: scale * torch.randn_like(MASTER[name]) for name in NAMES}


def step(folder, spec, changes, master=MASTER):
    updates = []
    for index, change in enumerate(changes):
        (path := folder / str(index)).write_bytes(encode_delta(LAYOUT, change, 0, "none"))
        updates.append(Update(index, path, 0, samples=10 * (index + 1), loss=1.0 + index))
    weights = [update.samples / sum(u.samples for u in updates) for update in updates]
    return combine.Combiner(spec, LAYOUT, 1, master, {}, folder).combine(updates, weights)[0]


def flat(weights):
    return torch.cat([weights[name].reshape(-1) for name in NAMES])


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("FedMedian", {}),
        ("FedTrimmedAvg", {"beta": 0.25}),
        ("Krum", {"num_malicious_nodes": 1}),
        ("MultiKrum", {"num_malicious_nodes": 1, "num_nodes_to_select": 4}),
        ("Bulyan", {"num_malicious_nodes": 1}),
        ("QFedAvg", {"q": 0.5, "client_learning_rate": 0.1}),
    ],
)
def test_it_equals_flower_fed_with_whole_models(tmp_path, monkeypatch, name, args):
    monkeypatch.setattr(combine, "_SLICE_VALUES", 700)  # so that slices cross tensors
    torch.manual_seed(0)
    changes, parameters = [noise(0.01 * (1 + i)) for i in range(7)], {n: MASTER[n] for n in NAMES}
    replies = [
        ({n: MASTER[n] + change[n] for n in NAMES}, {"num-examples": 1, "train_loss": 1.0 + i})
        for i, change in enumerate(changes)
    ]
    expected = bridge.aggregate(getattr(flower, name)(**args), 1, parameters, replies, 7)
    for change, variance in zip(changes, [1, 2, 3, 4, 5, 6, 1e9], strict=True):
        change["1.running_var"] = torch.full((3,), float(variance))
    result = step(tmp_path, spec_for(name, args), changes)
    assert torch.allclose(flat(result), flat(expected), atol=5e-6)
    assert result["1.running_var"].tolist() == [4, 4, 4]


def test_krum_sees_small_deltas_on_large_weights(tmp_path):
    torch.manual_seed(0)
    master, direction = {**MASTER, **noise(10)}, noise(1e-3)
    changes = [{n: sign * direction[n] + noise(1e-5)[n] for n in NAMES} for sign in (-1, -1, 1, 1, 1, 1, 1)]
    moved = flat(step(tmp_path, spec_for("Krum", {"num_malicious_nodes": 2}), changes, master)) - flat(master)
    assert torch.cosine_similarity(moved, flat(direction), dim=0) > 0.99


def private(noise_multiplier):
    return spec_for(
        privacy={"noise_multiplier": noise_multiplier, "clipping_norm": 2.0}, round={"min_devices": 2}
    )


def test_privacy_clips_weighs_equally_and_survives_an_empty_update(tmp_path):
    moved = flat(step(tmp_path, private(0.0), [noise(100), {}])) - flat(MASTER)
    assert float(moved.norm()) == pytest.approx(2.0 / 2, rel=1e-3)


def test_privacy_noise_has_the_stated_size_and_follows_no_seed(tmp_path):
    draws = []
    for _ in range(2):
        np.random.seed(0)
        draws.append(flat(step(tmp_path, private(3.0), [{}, {}])) - flat(MASTER))
    assert float(draws[0].std()) == pytest.approx(3.0 * 2.0 / 2, rel=0.12)  # 7 standard errors
    assert not torch.equal(*draws)


def test_privacy_noise_comes_from_the_systems_generator_alone(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(os, "urandom", lambda size: asked.append(size) or b"\xc0" * size)
    moved = flat(step(tmp_path, private(3.0), [{}, {}])) - flat(MASTER)
    assert sum(asked) >= 8 * len(moved) and float(moved.std()) < 1e-5 < float(moved.mean())


@pytest.mark.parametrize("low", [-torch.inf, torch.finfo(torch.float32).min])
def test_masks_and_bounds_pass_through_a_round(tmp_path, low):
    model = torch.nn.Linear(2, 2)
    for name in ("mask", "highest"):
        model.register_buffer(name, torch.full((2, 2), low).triu(1))
    layout, updates = Layout.of(model), []
    for index in range(3):
        changes = {"bias": torch.ones(2), "highest": torch.tensor([[index, low], [0, 0]])}
        (path := tmp_path / str(index)).write_bytes(encode_delta(layout, changes, 0, "none"))
        assert measure(layout, path, 0) == pytest.approx((2**0.5, 0))
        updates.append(Update(index, path, 0, samples=1))
    master = layout.read(model)
    stepped, _ = combine.Combiner(spec_for(), layout, 1, master, {}, tmp_path).combine(updates, [1 / 3] * 3)
    assert torch.equal(stepped["mask"], model.mask) and stepped["highest"][0].tolist() == [1, low]
    assert norms(layout, stepped.items())[1] == 0


def test_strategies_that_compare_updates_get_dense_ones_and_their_minimum():
    spec = spec_for("Bulyan", {"num_malicious_nodes": 2})
    recipe = suited_to_strategy(samples.recipe((4,)), spec)
    assert (min_updates(spec), recipe.compression.codec, recipe.keep_residual) == (11, "int8", False)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (spec_for("Bulyan", {"num_malicious_nodes": 1}, round={"max_devices": 6}), "needs 7 updates"),
        (spec_for("FedMedian", round={"mode": "async"}), "no late updates"),
        (spec_for("FedTrimmedAvg", {"beta": 0.7}), "beta"),
        (spec_for("FedAdam", privacy={"noise_multiplier": 1, "clipping_norm": 1}), "needs FedAvg"),
        (spec_for(privacy={"noise_multiplier": 1, "clipping_norm": 1}), "min_devices"),
        (spec_for("python:tests_of_someone_else:X"), "--allow-code tests_of_someone_else"),
        (spec_for("python:tests.own_strategies:Forgetful"), "stateless = True"),
        (spec_for("python:tests.own_strategies:np"), "not a subclass"),
    ],
)
def test_what_cannot_work_is_refused(spec, cause):
    with pytest.raises(PotluckError, match=cause):
        check_strategy(spec, ["tests"])
        build_strategy(spec)


def test_a_cohort_that_cannot_fit_in_memory_is_refused():
    check_memory(spec_for("FedMedian", round={"min_devices": 10**5}), 10**9)
    with pytest.raises(PotluckError, match="holds all 100,000 updates"):
        check_memory(spec_for("Krum", round={"min_devices": 10**5}), 10**9)
