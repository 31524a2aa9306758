"""Losses are plain PyTorch's and scores scikit-learn's, however the samples are spread."""

import numpy as np
import pytest
import torch
from sklearn import metrics
from torch import nn
from torch.nn import functional

from potluck.counts import Tally, pack_counts, unpack_counts
from potluck.data.blocks import Blocks
from potluck.errors import MalformedError
from potluck.models.torchscript import dump_script
from potluck.training.loop import Plan
from tests.jobs import Job, table
from tests.own_models import Fitter

CHANCE = np.random.default_rng(0)
X = CHANCE.normal(size=(600, 3)).round(5)
NOISY = X + CHANCE.normal(size=X.shape)
INPUTS = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2]}


def trained(tmp_path, labels, **settings):
    job = Job(table(tmp_path / "a.csv", **INPUTS, **labels), label=list(labels), **settings).train()
    order = np.argsort(job.y.reshape(len(X), -1)[:, 0])  # so that devices differ
    scored = job.score(*(job.data.take(rows) for rows in np.split(order, [7, 250])))
    with torch.no_grad():
        return job, scored, job.load()(torch.tensor(X, dtype=torch.float32))


@pytest.mark.parametrize("weights", [None, "balanced"])
def test_classes(tmp_path, weights):
    y = (NOISY + np.array([1, 0, -1])).argmax(1)
    _, scored, logits = trained(tmp_path, {"label": y}, train={"class_weights": weights})
    weight = torch.tensor(len(y) / (3 * np.bincount(y)), dtype=torch.float32) if weights else None
    assert scored.loss == pytest.approx(
        functional.cross_entropy(logits, torch.tensor(y), weight).item(), rel=1e-5
    )
    guesses, chances = logits.argmax(1), logits.double().softmax(1)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(y, guesses)
    expected = {"precision": precision.mean(), "recall": recall.mean(), "f1": f1.mean()}
    expected.update(
        auc=metrics.roc_auc_score(y, chances, multi_class="ovr"), accuracy=metrics.accuracy_score(y, guesses)
    )
    assert scored.all == pytest.approx(expected, abs=1e-5) and not scored.guessing
    assert scored.details["confusion"] == metrics.confusion_matrix(y, guesses).tolist()
    assert [one["recall"] for one in scored.details["classes"].values()] == pytest.approx(recall)


@pytest.mark.parametrize(
    "settings", [{"train": {"loss": "bce"}}, {"model": "python:tests.own_models:Ranker"}]
)
def test_one_logit(tmp_path, settings):
    y = (NOISY[:, 0] > 1).astype(int)
    job, scored, logits = trained(tmp_path, {"label": y}, **settings)
    plain = functional.binary_cross_entropy_with_logits(logits[:, 0], torch.tensor(y).float())
    auc = metrics.roc_auc_score(y, logits)
    assert (scored.loss, scored.metrics["auc"]) == pytest.approx((plain.item(), auc), abs=1e-5)
    assert job.score().metrics.get("own_auc", auc) == pytest.approx(auc)


def test_several_labels(tmp_path):
    y = (NOISY > 0.5).astype(int)
    job, scored, logits = trained(tmp_path, dict(zip("pqr", y.T, strict=True)))
    plain = functional.binary_cross_entropy_with_logits(logits, torch.tensor(y).float()).item()
    expected = [plain, metrics.f1_score(y, logits > 0, average="macro"), metrics.roc_auc_score(y, logits)]
    assert [scored.loss, scored.metrics["f1"], scored.metrics["auc"]] == pytest.approx(expected, abs=1e-5)
    assert job.load().predict([{"a": 3, "b": -3, "c": 3}])[0]["labels"] == ["p", "r"]


def test_several_numbers_are_learnt_scaled_and_scored_in_their_own_units(tmp_path):
    y = (NOISY[:, :2] * [5e4, 0.01] + [3e5, 0]).round(5)
    job, scored, values = trained(tmp_path, {"price": y[:, 0], "rate": y[:, 1]})
    plain = functional.mse_loss(values / torch.tensor(y.std(0)), torch.tensor(y / y.std(0))).item()
    expected = {"rmse": metrics.mean_squared_error(y, values) ** 0.5, "r2": metrics.r2_score(y, values)}
    assert scored.loss == pytest.approx(plain, rel=1e-4) and expected["r2"] > 0.4
    assert {key: scored.metrics[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    (prediction,) = job.load("m.pt").predict([dict(zip("abc", X[0], strict=True))])
    assert prediction["value"] == pytest.approx(values[0].tolist(), rel=1e-4)


def test_a_scripted_models_own_loss_is_used(tmp_path):
    job = Job(table(tmp_path / "a.csv", **INPUTS, label=NOISY[:, 0]), model={"file": "m.pt"})
    scored = job.start(dump_script(Fitter((3,), 1), methods=("loss", "metrics"))).score()
    assert scored.loss < -40 and "within_half" in scored.metrics


def test_a_model_that_ignores_its_input_is_seen_to_guess(tmp_path):
    job = Job(table(tmp_path / "a.csv", **INPUTS, label=CHANCE.integers(2, size=600)), model={"file": "m.pt"})
    nn.init.zeros_((blind := nn.Linear(3, 2)).weight)
    assert job.start(dump_script(blind)).score().guessing


def test_an_auc_stays_close_when_its_histogram_is_coarsened_to_travel():
    y = CHANCE.random(400_000) < 0.05
    scores = CHANCE.standard_t(3, len(y)) * 0.01 + y * 0.01
    one, other = (
        Tally.histogram(scores[half, None], y[half, None]) for half in (slice(1000), slice(1000, None))
    )
    packed = pack_counts({"ranks": one.plus(other)})
    assert len(packed) < 100_000
    assert unpack_counts(packed)["ranks"].auc() == pytest.approx(metrics.roc_auc_score(y, scores), abs=1e-4)
    with pytest.raises(MalformedError):
        unpack_counts(packed[:-9])


def test_a_device_with_its_own_mix_of_classes_still_learns_the_jobs(tmp_path):
    job = Job(
        table(tmp_path / "a.csv", a=[0] * 100, label=[0] * 90 + [1] * 10),
        train={"local_steps": 300, "optimizer": "sgd"},
    )
    job.recipe = job.recipe.model_copy(
        update={"targets": job.recipe.targets.model_copy(update={"shares": [0.4, 0.6]})}
    )
    plan = Plan(spec=job.recipe.train, seed=0, offsets=job.recipe.task.offsets(job.y))
    job.start().engine.train(job.weights, Blocks.of(job.data), plan, {}, lambda *_: True)
    job.weights = job.engine.layout.read(job.engine.model)
    assert job.load().predict([{"a": 0}])[0]["probabilities"]["1"] == pytest.approx(0.6, abs=0.07)
