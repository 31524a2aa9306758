import weakref

import flwr.serverapp.strategy as flower
import pytest
import torch
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict

from coordinator.aggregation import bridge
from coordinator.aggregation.building import build_strategy
from coordinator.aggregation.combine import Combiner
from coordinator.aggregation.messages import Open, Replay
from coordinator.aggregation.reading import parameters_of
from coordinator.aggregation.step import ModelState
from coordinator.aggregation.strategies import check_strategy
from coordinator.aggregation.update import Update
from potluck.codecs.delta import encode_delta
from potluck.errors import PotluckError
from potluck.job.parsing import parse_spec
from potluck.models.builtin import build_model
from potluck.models.layout import Layout
from potluck.models.weights import load_weights, weight_pieces
from tests.samples import recipe

STRATEGIES = {
    "FedAvg": {},
    "FedProx": {"proximal_mu": 0.1},
    "FedAvgM": {"server_momentum": 0.9, "server_learning_rate": 0.7},
    "FedAdam": {"eta": 0.01},
    "FedYogi": {},
    "FedAdagrad": {"eta": 0.01},
}
SAMPLES = [10, 300, 45, 120, 7]
MODEL = build_model("cnn", {"channels": [3]}, (1, 4, 4), 2)  # it has BatchNorm
LAYOUT = Layout.of(MODEL)


def spec_for(name, args):
    return parse_spec(
        {"model": {"name": "cnn"}, "data": {"local": "x"}, "strategy": {"name": name, "args": args}}
    )


def stored(folder, changes, version):
    updates = []
    for index, (change, samples) in enumerate(zip(changes, SAMPLES, strict=False)):
        (path := folder / f"{version}-{index}").write_bytes(encode_delta(LAYOUT, change, version, "none"))
        updates.append(Update(index, path, version, samples))
    return updates


def combine(spec, layout, number, master, state, updates, weights):
    return Combiner(spec, layout, number, master, state, updates[0].path.parent).combine(updates, weights)


def flower_round(strategy, number, weights, changes):
    """What Flower does by itself: one whole model from each device."""
    replies = []
    for message, change, samples in zip(
        bridge.configure(strategy, number, weights, len(changes)), changes, SAMPLES, strict=True
    ):
        arrays = ArrayRecord({name: Array((weights[name] + change[name]).numpy()) for name in weights})
        replies.append(
            Message(
                RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": samples})}),
                reply_to=message,
            )
        )
    return {
        name: torch.tensor(array.numpy()).float()
        for name, array in strategy.aggregate_train(number, replies)[0].items()
    }


@pytest.mark.parametrize("name", STRATEGIES)
def test_one_reply_equals_flower_with_all_replies_and_batchnorm_stays_sane(tmp_path, name):
    torch.manual_seed(0)
    master, state = LAYOUT.read(MODEL), {}
    expected = {key: master[key].clone() for key in LAYOUT.names("parameter")}
    reference, weights = getattr(flower, name)(**STRATEGIES[name]), [n / sum(SAMPLES) for n in SAMPLES]
    for number in range(1, 5):
        changes = [{key: 0.05 * torch.randn_like(value) for key, value in expected.items()} for _ in SAMPLES]
        expected = flower_round(reference, number, expected, changes)
        variances = [torch.rand(3) / 100**number for _ in SAMPLES]  # momentum would overshoot below zero
        for change, variance, samples in zip(changes, variances, SAMPLES, strict=True):
            change.update(
                {"1.running_var": variance, "1.num_batches_tracked": torch.tensor(number * samples)}
            )
        updates = stored(tmp_path, changes, number - 1)
        master, state = combine(
            spec_for(name, STRATEGIES[name]), LAYOUT, number, master, state, updates, weights
        )
        (tmp_path / "state").write_bytes(b"".join(weight_pieces(state)))
        state = load_weights(tmp_path / "state")

        assert LAYOUT.fits(master)
        assert max(float((master[key] - value).abs().max()) for key, value in expected.items()) < 5e-6
        assert torch.allclose(
            master["1.running_var"], sum(w * v for w, v in zip(weights, variances, strict=True)), atol=0
        )
        assert master["1.num_batches_tracked"] == round(
            sum(w * number * n for w, n in zip(weights, SAMPLES, strict=True))
        )


@pytest.mark.parametrize("name", ["FedAvg", "FedProx"])
def test_the_mean_that_is_added_in_place_is_flowers(tmp_path, name):
    spec, master = spec_for(name, {}), LAYOUT.read(MODEL)
    changes = [{n: torch.randn_like(master[n]) for n in LAYOUT.names("parameter")} for _ in SAMPLES]
    updates, weights = stored(tmp_path, changes, 0), [count / sum(SAMPLES) for count in SAMPLES]
    state = ModelState(Open(spec=spec, recipe=recipe((1, 4, 4)), layout=LAYOUT, scratch=tmp_path))
    state.master = LAYOUT.read(MODEL)
    state.replay(Replay(updates=updates, coefficients=weights, delta=None))
    expected = combine(spec, LAYOUT, 1, master, {}, updates, weights)[0]
    torch.testing.assert_close(state.master, expected, rtol=0, atol=1e-6)


def test_decoded_updates_are_not_kept_while_the_next_is_summed(tmp_path, monkeypatch):
    alive, most = [], []

    def watched(update, layout):
        for name, values in parameters_of(update, layout):
            alive.append(weakref.ref(values))
            most.append(sum(reference() is not None for reference in alive))
            yield name, values

    monkeypatch.setattr("coordinator.aggregation.reading.parameters_of", watched)
    master = LAYOUT.read(MODEL)
    (update,) = stored(
        tmp_path, [{name: torch.ones_like(master[name]) for name in LAYOUT.names("parameter")}], 0
    )
    combine(spec_for("FedAdam", {}), LAYOUT, 1, master, {}, [update] * 50, [0.02] * 50)
    assert len(most) > 300 and max(most) <= 2


def test_fedprox_passes_its_mu_to_the_devices(tmp_path):
    assert Combiner(spec_for("FedProx", {"proximal_mu": 0.3}), LAYOUT, 4, {}, {}, tmp_path).device_config(
        1
    ) == {
        "proximal-mu": 0.3,
        "server-round": 4,
    }


@pytest.mark.parametrize(
    ("name", "args", "cause"),
    [
        ("fedavg", {}, 'Did you mean "FedAvg"'),
        ("FedAvg", {"fraction_train": 0.5}, "set by Potluck"),
        ("FedProx", {"proximal-mu": 1}, 'Did you mean "proximal_mu"'),
        ("FedAdam", {"eta": "fast"}, "must be a number"),
        ("FedAdam", {"beta_1": 1}, "below 1"),
    ],
)
def test_a_wrong_strategy_is_refused(name, args, cause):
    with pytest.raises(PotluckError, match=cause):
        check_strategy(spec := spec_for(name, args), [])
        build_strategy(spec)
