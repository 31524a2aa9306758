import json

import numpy as np
import pytest
import torch

from potluck.data.blocks import Blocks
from potluck.data.dataset import Dataset
from potluck.errors import PotluckError
from potluck.job.spec import ModelSpec, PrivacySpec
from potluck.privacy.noise import poisson_sample
from potluck.training.engine import LocalEngine
from potluck.training.loop import Plan
from potluck.training.memory import Fit
from tests import samples
from tests.hub import READER, VIEWER, WRITER
from tests.jobs import Job, saved, table

CLIP, SHAPE = 0.5, (1, 16, 16)


def engine_for(model="mlp", weights=None, **train):
    recipe = samples.recipe(
        SHAPE,
        3,
        model=ModelSpec(name=model),
        train=samples.training(**{"lr": 1.0, "momentum": 0.0, "local_steps": 1, **train}),
        privacy=PrivacySpec(level="sample", epsilon=8, clipping_norm=CLIP),
    )
    recipe = recipe.model_copy(update={"targets": recipe.targets.model_copy(update={"weights": weights})})
    return LocalEngine(recipe, torch.device("cpu")), recipe


def data_of(size=12):
    random = np.random.default_rng(0)
    return Dataset(random.normal(size=(size, *SHAPE)).astype(np.float32), random.integers(3, size=size))


def run(made, data, noise=0.0, fit=Fit(), go_on=lambda *_: True):  # noqa: B008
    engine, recipe = made
    first = {name: tensor.clone() for name, tensor in engine.first_weights().items()}
    plan = Plan(spec=recipe.train, seed=0, noise_multiplier=noise, fit=fit)
    update = engine.train(first, Blocks.of(data), plan, {}, go_on)
    moved = torch.cat([change.flatten() for change in update.changes.values()])
    engine.layout.write(engine.model, first)
    return update.trained, moved


def clipped_sum(engine, data):
    total = 0
    for row in range(len(data)):
        one = data.take(slice(row, row + 1))
        loss = engine.objective.training_loss(engine.model, one) * engine.objective.terms(one)
        trained = [parameter for parameter in engine.model.parameters() if parameter.requires_grad]
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, trained)])
        total = total + gradient * min(1, CLIP / gradient.norm())
    return total


@pytest.mark.parametrize(("model", "weights"), [("mlp", None), ("mlp", [0.01, 1.0, 5.0]), ("lenet", None)])
@pytest.mark.parametrize("fit", [Fit(), Fit(micro_batch=5)])
def test_a_step_is_the_mean_of_each_samples_clipped_gradient(model, weights, fit):
    made, data = engine_for(model, weights), data_of()
    assert torch.allclose(run(made, data, fit=fit)[1], -clipped_sum(made[0], data) / 12, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "tune"), [(READER, "lora"), (READER, "head"), (WRITER, "lora"), (VIEWER, "head")]
)
def test_it_is_so_for_models_from_the_hub_too(hub, tmp_path, name, tune):
    texts = ["a b", "b a b", "g h", "h g h g c"]
    if name == WRITER:
        talks = ([{"role": "user", "content": "a"}, {"role": "assistant", "content": text}] for text in texts)
        path = saved(tmp_path, "\n".join(json.dumps({"messages": talk}) for talk in talks), "a.jsonl")
    elif name == READER:
        path = table(tmp_path / "a.csv", text=texts, category=["up", "up", "no", "no"])
    else:
        np.savez(path := tmp_path / "a.npz", x=data_of(4).x.clip(0, 1), y=[0, 1, 0, 1])
    plain = {"optimizer": "sgd", "lr": 1.0, "momentum": 0.0, "local_steps": 1, "clip_grad_norm": 0.0}
    uncropped = {"transform": {"resize": 16}} if name == VIEWER else {}
    job = Job(path, model={"name": name, "tune": tune}, train={**plain, "schedule": "constant"}, **uncropped)
    recipe = job.recipe.model_copy(update={"privacy": engine_for()[1].privacy})
    engine = LocalEngine(recipe, torch.device("cpu"))
    for module in engine.model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        elif hasattr(module, "dropout_prob"):
            module.dropout_prob = 0.0
    moved = run((engine, recipe), job.data)[1]
    assert moved.any() and torch.allclose(moved, -clipped_sum(engine, job.data) / 4, atol=1e-5)


def test_noise_is_added_once_a_step_and_follows_no_seed():
    made, data = engine_for(), data_of()
    plain, one, other = (run(made, data, noise, Fit(micro_batch=3))[1] for noise in (0.0, 2.0, 2.0))
    assert float((one - plain).std()) == pytest.approx(2 * CLIP / 12, rel=0.03)
    assert float((one - other).std()) == pytest.approx(2**0.5 * 2 * CLIP / 12, rel=0.03)


def test_a_sample_that_overflows_counts_as_zero():
    made, data = engine_for(), data_of()
    data.x[0] = np.inf
    expected = -clipped_sum(made[0], data.take(slice(1, None))) / 12
    assert torch.allclose(run(made, data)[1], expected, atol=1e-6)


@pytest.mark.parametrize("backward", [False, True])
def test_running_out_of_memory_leaves_nothing_in_the_next_try(backward):
    made, data, troubles = engine_for(), data_of(), [MemoryError()]
    expected = -clipped_sum(made[0], data) / 12

    def fail(*_):
        if troubles:
            raise troubles.pop()

    def arm(_layer, _inputs, output):
        output.register_hook(fail) if backward else fail()

    made[0].model[2].register_forward_hook(arm)
    trained, moved = run(made, data)
    assert trained.fit.micro_batch == 32 and torch.allclose(moved, expected, atol=1e-6)


def test_the_report_hangs_on_the_size_of_the_data_alone():
    made = engine_for(batch_size=1, local_steps=None, local_epochs=2.0)  # a third of such batches are empty
    trained = run(made, data_of(), 1.0)[0]
    assert (trained.steps, trained.samples, trained.loss, trained.completed) == (24, 24, 0, 1)
    hurried = run(made, data_of(), 1.0, go_on=lambda done, _: done < 0.25)[0]
    assert (hurried.steps, hurried.samples, hurried.completed) == (6, 6, 0.25)


def test_each_row_is_drawn_by_its_own_chance():
    drawn = np.zeros((4000, 50))
    for row in drawn:
        np.add.at(row, poisson_sample(50, 0.2), 1)
    assert drawn.max() == 1 and np.abs(drawn.mean(0) - 0.2).max() < 0.045
    assert drawn.sum(1).var() == pytest.approx(50 * 0.2 * 0.8, rel=0.2)


@pytest.mark.parametrize(
    ("model", "train", "cause"),
    [
        ("cnn", {}, "BatchNorm.*lenet"),
        ("mlp", {"local_steps": None, "local_seconds": 1.0}, "fixed number of steps"),
        ("mlp", {"optimizer": "nlms"}, "nlms"),
    ],
)
def test_the_device_itself_refuses_what_the_noise_would_not_cover(model, train, cause):
    with pytest.raises(PotluckError, match=cause):
        run(engine_for(model, **train), data_of())
