"""Which arrays of a Flower app are compressed, and that all others arrive as they were."""

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict

from potluck.flower.chain import Chained
from potluck.flower.content import fingerprint, model_in, seal, unseal
from potluck.flower.downlink import Downlink
from potluck.flower.figures import figures_in
from potluck.flower.uplink import Uplink
from potluck.job.spec import CompressionSpec

SHAPE = (400, 500)


def noise(seed, scale=1.0, dtype=np.float32):
    return (scale * np.random.default_rng(seed).standard_normal(SHAPE)).astype(dtype)


def content_of(arrays):
    return RecordDict({"arrays": ArrayRecord({name: Array(array) for name, array in arrays.items()})})


def arrays_of(content):
    return {name: array.numpy() for name, array in content["arrays"].items()}


class Pair:
    """A server and one device."""

    def __init__(self, codec="auto"):
        spec = CompressionSpec(codec=codec)
        self.down, self.up, self.held = Downlink(spec), Uplink(spec), Chained()
        self.number = self.moved = 0

    def train(self, arrays, work):
        model = model_in(content := content_of(arrays))
        holes = self.down.publish(model, model.hash) if model.arrays else {}
        digests = [link.digest for link in self.down.chain]
        for link in self.down.chain[digests.index(self.held.link) + 1 if self.held.link in digests else 0 :]:
            self.held.follow(link)
            self.moved += len(link.content)
        envelope = unseal(seal(content, model.record, holes))
        published = {name: self.held.arrays[name] for name in envelope.holes}
        self.got = arrays_of(envelope.filled(self.up.start_from(published, self.number)))
        self.number += 1
        reply = content_of(work(self.got))
        blob = self.up.seal(reply, published, self.number, 0)[0] if self.down.lossy else seal(reply)
        self.moved += len(blob)
        envelope = unseal(blob)
        return arrays_of(envelope.filled(self.down.received(envelope, model)))


def same(one, other):
    return list(one) == list(other) and all(
        one[name].dtype == other[name].dtype and np.array_equal(one[name], other[name], True) for name in one
    )


@pytest.mark.parametrize("server_dtype", [np.float32, np.float64])
def test_trained_weights_are_compressed_and_still_arrive_in_the_end(server_dtype):
    pair, goal = Pair(), noise(0) + 0.2 * noise(1)[:, :2] @ noise(2)[:2]
    arrays = {"weight": noise(0), "variance": np.ones(50, np.float32)}

    def work(got):
        return {"weight": (got["weight"] / 2 + goal / 2).astype(np.float32), "variance": got["variance"] / 3}

    for number in range(20):
        pair.moved = 0 if number == 1 else pair.moved
        arrays = pair.train({name: array.astype(server_dtype) for name, array in arrays.items()}, work)
    assert 19 * 2 * goal.nbytes / pair.moved > 80
    assert np.abs(arrays["weight"] - goal).max() < 0.01 and np.abs(pair.got["weight"] - goal).max() < 0.02
    assert np.allclose(arrays["variance"], 3.0**-20, atol=0)


COUNTS = np.rint(100 + noise(0, 10))
LOOKALIKES = {
    "counts": (COUNTS, COUNTS + np.rint(noise(1))),
    "a histogram from zeros": (np.zeros(SHAPE, np.float32), np.abs(noise(1))),
    "float64": (noise(0, dtype=np.float64), noise(0, dtype=np.float64) + noise(1, 0.01)),
    "gradients": (noise(0), noise(1, 0.01)),
    "masked": (noise(0), noise(0) + noise(1, 1000)),
    "another shape": (noise(0), noise(0)[1:]),
    "integers": (noise(0), COUNTS.astype(np.int64)),
    "not finite": (noise(0), noise(0) * np.nan),
    "a small matrix": (noise(0)[:20, :20], noise(0)[:20, :20] + 0.01),
    "a vector": (noise(0).ravel(), noise(0).ravel() + 0.01),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_what_only_looks_like_weights_travels_exactly_both_ways(name):
    pair, (sent, answer) = Pair(), LOOKALIKES[name]
    for arrays in ({"a": sent}, {"a": sent * 2}):
        assert same(pair.train(arrays, lambda _: {"a": answer}), {"a": answer})
        assert same(pair.got, arrays)


def test_statistics_beside_weights_stay_exact():
    pair, arrays = Pair(), {"weight": noise(0), "counts": COUNTS}
    for number in range(1, 4):
        arrays = pair.train(arrays, lambda got: {"weight": got["weight"] * 1.01, "counts": got["counts"] + 1})
        assert np.array_equal(arrays["counts"], COUNTS + number)
    assert len(pair.down.chain) == 3


def test_the_codec_none_changes_no_bit():
    pair, arrays = Pair("none"), {"b": np.asfortranarray(noise(0)), "a": noise(1, dtype=np.float16)}
    for _ in range(2):
        expected = {name: array * 0.5 for name, array in arrays.items()}
        arrays = pair.train(arrays, lambda got: {name: array * 0.5 for name, array in got.items()})
        assert same(arrays, expected)


def test_a_model_that_training_does_not_explain_is_sent_exactly():
    pair, work = Pair(), lambda got: {"a": got["a"] * 1.001}
    pair.train(pair.train({"a": noise(0)}, work), work)
    assert len(pair.down.chain) == 2
    pair.train({"a": noise(5)}, work)
    assert len(pair.down.chain) == 1 and np.array_equal(pair.held.arrays["a"], noise(5))


def test_an_app_with_a_model_for_each_node_is_not_compressed():
    pair = Pair()
    for seed in (0, 1):
        model = model_in(content_of({"a": noise(0) + noise(seed, 0.01)}))
        pair.down.publish(model, model.hash)
    assert not pair.down.lossy


def test_a_fingerprint_sees_every_part_of_a_message():
    contents = [content_of({"a": noise(seed), "b": np.full(3, b)}) for seed, b in ((0, 0), (1, 0), (0, 1))]
    contents.append(RecordDict({**contents[0], "config": ConfigRecord({"lr": 0.1})}))
    assert len({fingerprint(one, model_in(one)) for one in [*contents, *contents]}) == 4


def test_figures_are_found_under_their_usual_names():
    metrics = MetricRecord({"num-examples": 7, "eval_loss": 0.5, "eval_acc": 0.25, "f1": 1, "each": [1.0]})
    assert figures_in(RecordDict({"m": metrics}), True) == (7, {"loss": 0.5, "accuracy": 0.25, "f1": 1.0})
    percent = RecordDict({"evaluateres.metrics": ConfigRecord({"accuracy": 85.0, "note": "private"})})
    assert figures_in(percent, True) == (0, {"accuracy score": 85.0})
