import copy

import numpy as np
import pytest
import torch
from torch import nn

from potluck.data.blocks import Blocks
from potluck.data.dataset import Dataset
from potluck.errors import DivergedError
from potluck.inputs.layers import layer_for
from potluck.inputs.transform import Transform
from potluck.models.building import Built
from potluck.models.starting import freeze
from potluck.models.torchscript import dump_script, load_script
from potluck.training.loop import Plan, train
from potluck.training.memory import Fit
from potluck.training.objective import Objective
from potluck.training.optimizers import Optimizer, learning_rate
from tests.samples import recipe, training


def points(count, shape=(3,)):
    x = np.random.default_rng(0).normal(size=(count, *shape)).astype(np.float32)
    return Dataset(x, np.arange(count) % 2)


def run(model, data, go_on=lambda *_: True, plan=None, transform=None, **spec):
    shape = (data.shape[0], *transform.crop) if transform else data.shape
    made = recipe(shape, train=training(**spec), transform=transform, classes=2 if data.y.ndim == 1 else 1)
    return train(
        model,
        Objective(made, Built(model, [], [])),
        Blocks.of(data),
        Plan(spec=made.train, seed=0, **plan or {}),
        {},
        go_on,
    )[0]


def test_the_proximal_term_is_that_of_fedprox():
    torch.manual_seed(0)
    model, data = nn.Linear(3, 2), points(8)
    by_hand, start = copy.deepcopy(model), [p.detach().clone() for p in model.parameters()]
    run(model, data, plan={"proximal_mu": 2.0}, lr=0.3, momentum=0.0, local_steps=5)
    optimizer, x, y = (
        torch.optim.SGD(by_hand.parameters(), lr=0.3),
        torch.tensor(data.x),
        torch.tensor(data.y),
    )
    for _ in range(5):
        optimizer.zero_grad()
        distance = sum((p - s).square().sum() for p, s in zip(by_hand.parameters(), start, strict=True))
        (nn.functional.cross_entropy(by_hand(x), y) + 2.0 / 2 * distance).backward()
        optimizer.step()
    assert torch.allclose(model.weight, by_hand.weight, atol=1e-6)


@pytest.mark.parametrize("name", ["sgd", "adam", "adamw"])
def test_the_optimiser_is_torchs_also_across_a_saved_state(name):
    ours, theirs, state = convolutions(), convolutions(), {}
    settings = {"lr": 0.1, "weight_decay": 0.01}
    usual = (
        {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[name](theirs.parameters(), **settings)
        if name != "sgd"
        else torch.optim.SGD(theirs.parameters(), momentum=0.9, **settings)
    )
    for x in torch.randn(3, 2, 1, 6, 6):
        optimizer = Optimizer(list(ours.parameters()), training(optimizer=name, **settings), state)
        for model, each in ((ours, optimizer), (theirs, usual)):
            each.zero_grad()
            model(x).square().sum().backward()
        optimizer.step(0.1), usual.step()
        state = optimizer.state
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)


def test_the_scaler_for_float16_unscales_and_skips_an_overflow():
    weight, scaler = nn.Parameter(torch.ones(1)), torch.amp.GradScaler("cpu", init_scale=1024.0)
    optimizer = Optimizer([weight], training(momentum=0.0), {})
    for slope in (2.0, float("inf")):
        optimizer.zero_grad()
        scaler.scale(slope * weight.sum()).backward()
        scaler.unscale_(optimizer), scaler.step(optimizer, 0.25), scaler.update()
        assert weight.item() == 0.5


def test_an_epoch_sees_every_sample_and_leaves_batchnorm_no_single_one():
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))
    for fit in (Fit(), Fit(micro_batch=2)):
        trained = run(model, points(65), plan={"fit": fit}, local_epochs=2.0)
        assert (trained.samples, trained.steps, trained.completed) == (130, 4, 1.0)


def test_work_can_be_cut_short():
    trained = run(nn.Linear(3, 2), points(100), lambda done, _loss: done < 0.3, batch_size=10)
    assert (trained.steps, trained.completed) == (3, 0.3)


def test_divergence_is_reported():
    with pytest.raises(DivergedError):
        run(nn.Sequential(nn.Linear(3, 9), nn.Linear(9, 2)), points(64), lr=1e30, local_steps=5)


@pytest.mark.parametrize("loss", ["mse", "mae", "huber"])
def test_a_regression_finds_its_line(loss):
    x = points(256).x
    model, data = nn.Linear(3, 1), Dataset(x, x @ np.array([[1], [-2], [0.5]], np.float32))
    run(model, data, loss=loss, local_epochs=40.0, schedule="cosine")
    assert model.weight[0].tolist() == pytest.approx([1, -2, 0.5], abs=0.02)


def convolutions(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(1, 4, 3), *middle, nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(64, 2))


@pytest.mark.parametrize("scripted", [False, True])
@pytest.mark.parametrize(
    ("middle", "fit"),
    [
        ((), Fit(micro_batch=3)),
        ((), Fit(micro_batch=1, checkpointing=True)),
        ((nn.BatchNorm2d(4), nn.Dropout()), Fit(checkpointing=True)),
    ],
)
def test_saving_memory_changes_no_result(middle, fit, scripted):
    states, transform = [], Transform(crop=[6, 6], flip=True)
    for way in (Fit(), fit):
        model = copy.deepcopy(convolutions(*middle))
        model = load_script(dump_script(model)) if scripted else model
        run(model, points(40, (1, 8, 8)), plan={"fit": way}, transform=transform, batch_size=16)
        states.append(model.state_dict())
    torch.testing.assert_close(*states)


def test_mixed_precision_comes_close_to_full():
    models = {precision: convolutions() for precision in ("float32", "mixed")}
    for precision, model in models.items():
        run(model, points(40, (1, 6, 6)), precision=precision)
    full, mixed = (model[0].weight for model in models.values())
    assert torch.allclose(full, mixed, atol=1e-3) and not torch.equal(full, mixed)


def test_a_frozen_layer_keeps_its_weights_and_its_statistics():
    model = convolutions(nn.BatchNorm2d(4))
    freeze(model, ["0.*", "1"])
    before = copy.deepcopy(model.state_dict())
    run(model, points(40, (1, 6, 6)))
    assert [n for n, tensor in model.state_dict().items() if not torch.equal(tensor, before[n])] == [
        "4.weight",
        "4.bias",
    ]


def test_a_schedule_spans_the_job():
    spec = training(lr=2.0, schedule="cosine", warmup=0.2)
    assert [learning_rate(spec, done) for done in (0.1, 0.2, 0.6, 1.0)] == pytest.approx([1, 2, 1, 0])
    start, early, late = convolutions()[0].weight, convolutions(), convolutions()
    for model, progress in ((early, (0.0, 0.1)), (late, (0.9, 1.0))):
        run(model, points(40, (1, 6, 6)), plan={"progress": progress}, schedule="linear")
    assert (early[0].weight - start).norm().item() == pytest.approx(
        19 * (late[0].weight - start).norm().item(), rel=1e-3
    )


def test_pixels_are_scaled_and_channels_go_first():
    pixels = torch.zeros((1, 8, 9, 3), dtype=torch.uint8)
    pixels[0, 1, 2] = torch.tensor([255, 0, 51])
    x = layer_for(recipe((3, 8, 9)).inputs)(pixels)
    assert x.shape == (1, 3, 8, 9) and x[0, :, 1, 2].tolist() == pytest.approx([1, 0, 0.2])


def test_crops_and_flips_are_drawn_in_training_and_centred_after():
    inputs = layer_for(
        recipe((1, 1, 3), transform=Transform(crop=[1, 3], flip=True, mean=[1.0], std=[0.5])).inputs
    )
    x = torch.arange(5.0).expand(2, 1, 1, 5)
    assert inputs(x)[0].flatten().tolist() == [0, 2, 4]
    drawn = inputs.tensors(x, torch.tensor([[0, 0, 0.9], [0, 0.99, 0.1]]))["x"]
    assert drawn.flatten(1).tolist() == [[-2, 0, 2], [6, 4, 2]]


def test_clipping_bounds_a_step():
    start = copy.deepcopy(model := nn.Linear(3, 2))
    run(model, points(8), lr=1.0, momentum=0.0, local_steps=1, clip_grad_norm=0.001)
    moved = nn.utils.parameters_to_vector(model.parameters()) - nn.utils.parameters_to_vector(
        start.parameters()
    )
    assert moved.norm().item() == pytest.approx(0.001, rel=1e-3)


@pytest.mark.parametrize(
    ("transform", "chances", "expected"),
    [
        ({"rotation": 90.0}, {5: 1.0}, lambda x: x.rot90(1, (2, 3))),
        ({"resized_crop": 0.25}, {3: 1.0}, lambda x: x),
        ({"colour": 0.5}, {6: 0.0}, lambda x: x / 2),
    ],
)
def test_an_augmentation_does_what_it_says_and_only_in_training(transform, chances, expected):
    layer, x = layer_for(recipe((3, 4, 4), transform=Transform(**transform)).inputs), torch.rand(1, 3, 4, 4)
    drawn = torch.tensor([[chances.get(place, 0.5) for place in range(layer.chances)]])
    torch.testing.assert_close(layer.tensors(x, drawn)["x"], expected(x))
    assert torch.equal(layer(x), x)


def test_nlms_is_sgd_with_the_rate_divided_by_the_features_power():
    data, start = points(8), nn.Linear(3, 2)
    models, power = [copy.deepcopy(start) for _ in range(2)], 1 + float(np.square(data.x).sum(1).mean())
    for model, spec in zip(models, (training(optimizer="nlms", lr=2.0), training(lr=2 / power)), strict=True):
        objective = Objective(recipe((3,), train=spec), Built(model, list(model.parameters()), []))
        train(model, objective, Blocks.of(data), Plan(spec=spec.in_steps(3), seed=0), {}, lambda *_: True)
    assert torch.allclose(models[0].weight, models[1].weight) and not torch.allclose(
        models[0].weight, start.weight
    )
