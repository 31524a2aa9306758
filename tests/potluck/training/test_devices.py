"""The branches for GPUs: on fake CUDA tensors, on torch's meta device, and on a GPU where there is one."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

from potluck.data.blocks import Blocks
from potluck.data.dataset import Dataset
from potluck.errors import Code, PotluckError
from potluck.inputs.transform import Transform
from potluck.job.spec import ModelSpec
from potluck.models.building import Built, build
from potluck.models.torchscript import dump_script, load_script, point_at
from potluck.training.devices import claim, place, pool_by_products, same_draws
from potluck.training.engine import LocalEngine
from potluck.training.loop import Plan, Stepper, train
from potluck.training.memory import Fit, is_out_of_memory
from potluck.training.objective import Objective
from potluck.training.precision import half_precision
from tests.samples import recipe, training

CPU, CUDA, META = torch.device("cpu"), torch.device("cuda:0"), torch.device("meta")
GB, PLENTY = 10**9, 1 << 40
IMAGES = Dataset(np.random.default_rng(0).integers(256, size=(8, 40, 40), dtype=np.uint8), np.arange(8) % 2)
POINTS = Dataset(np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32), np.arange(8) % 2)


@pytest.fixture
def card(monkeypatch):
    """Stands in for the driver's answers."""
    found = SimpleNamespace(name="NVIDIA GeForce RTX 2060", major=7, total_memory=8 * GB)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: found)
    return found


@pytest.mark.parametrize(
    ("name", "major", "half"),
    [
        ("NVIDIA GeForce GTX 1080 Ti", 6, None),
        ("NVIDIA GeForce GTX 1660 SUPER", 7, None),
        ("NVIDIA T400 4GB", 7, None),
        ("NVIDIA T1000", 7, None),
        ("Quadro T2000 with Max-Q Design", 7, None),
        ("NVIDIA GeForce MX450", 7, None),
        ("Tesla T4", 7, torch.float16),
        ("Xavier", 7, torch.float16),
        ("NVIDIA RTX A2000", 8, torch.bfloat16),
    ],
)
def test_half_precision_is_for_cards_with_tensor_cores(card, name, major, half):
    card.name, card.major = name, major
    assert half_precision(None, nn.Linear(2, 2), CUDA) == half
    assert half_precision("mixed", nn.Linear(2, 2).half(), CUDA) is None


class WithoutDriver(TorchFunctionMode):
    """Indexing and copying ask CUDA's runtime even about a fake tensor, and a CPU build has none."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        indexing = ("__getitem__", "contiguous", "new_tensor", "copy_", "affine_grid", "grid_sample")
        if function.__name__ in indexing and args[0].is_cuda:
            return function(*tree_map_only(torch.Tensor, torch.Tensor.cpu, args), **kwargs or {}).to(CUDA)
        return function(*args, **kwargs or {})


def augmented(name, optimizer):
    transform = Transform(resize=[36, 36], flip=True, mean=[0.5], std=[0.2], colour=0.1, rotation=5.0)
    spec = training(optimizer=optimizer, clip_grad_norm=1.0, precision="float32")
    made = recipe((1, 36, 36), transform=transform, model=ModelSpec(name=name), train=spec)
    return made, build(made).module, Plan(spec=spec, seed=0, proximal_mu=0.1, fit=Fit(micro_batch=4))


@pytest.mark.parametrize("name", ["mlp", "lenet"])
def test_a_step_on_fake_cuda_tensors_mixes_in_none_from_the_cpu(name):
    """Autograd needs a real CUDA stream, so the way back is left to the next test."""
    made, model, plan = augmented(name, "sgd")
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad(), WithoutDriver():
        for module in model.modules():
            for tensors in (module._parameters, module._buffers):
                for key, old in tensors.items():
                    if old is not None:
                        new = torch.empty(old.shape, dtype=old.dtype, device=CUDA)
                        tensors[key] = new.requires_grad_(old.requires_grad)
        objective = Objective(made, Built(model, [], []))
        stepper = Stepper(model, objective, plan, {})
        loss = objective.training_loss(model, IMAGES, torch.rand(8, objective.layer.chances), [0.0, 1.0])
        for parameter in model.parameters():
            parameter.grad = torch.ones_like(parameter)
        stepper.update(0.5)
        assert loss.device == CUDA and {t.device for t in stepper.optimizer.state.values()} == {CPU}


def test_a_whole_step_stays_on_another_device():
    made, model, plan = augmented("cnn", "adamw")
    stepper = Stepper(place(model, META), Objective(made, Built(model, [], [])), plan, {})
    assert stepper.backward(model, IMAGES).device == META
    stepper.update(0.5)
    assert {parameter.grad.device for parameter in model.parameters()} == {META}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("precision", ["auto", "float32"])
@pytest.mark.parametrize("name", ["mlp", "cnn", "resnet18", "python:edge_agent.worker.self_tests:Medley"])
def test_a_real_gpu_agrees_with_the_cpu_and_trains(name, precision):
    made = recipe((1, 40, 40), model=ModelSpec(name=name), train=training(precision=precision, local_steps=5))
    engine, data = LocalEngine(made, CUDA), Blocks.of(IMAGES)
    assert engine.check(weights := engine.first_weights(), data, PLENTY) == ""
    assert engine.train(weights, data, Plan(spec=made.train, seed=0), {}, lambda *_: True).trained.steps == 5


@pytest.mark.parametrize(
    ("system", "release", "limit", "share"),
    [
        ("Linux", "6.8.0", 0, 1.0),
        ("Linux", "6.8.0", 2 * GB, 0.25),
        ("Windows", "11", 0, 5.7 / 8),
        ("Windows", "11", 2 * GB, 0.25),
        ("Linux", "5.15.167.4-microsoft-standard-WSL2", 0, 5.7 / 8),
    ],
)
def test_where_the_driver_would_spill_torch_gets_only_what_is_free(
    card, monkeypatch, system, release, limit, share
):
    told = []
    for name, answer in {
        "platform.system": lambda: system,
        "platform.release": lambda: release,
        "torch.cuda.mem_get_info": lambda _: (5 * GB, 8 * GB),
        "torch.cuda.memory_reserved": lambda _: GB,
        "torch.cuda.set_device": told.append,
        "torch.cuda.set_per_process_memory_fraction": lambda fraction, _: told.append(fraction),
    }.items():
        monkeypatch.setattr(name, answer)
    claim(second := torch.device("cuda:1"), limit)
    assert told == [second, pytest.approx(share)]


@pytest.mark.parametrize(
    "text",
    [
        'NVML_SUCCESS == r INTERNAL ASSERT FAILED at "c10/cuda/CUDACachingAllocator.cpp":995',
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "DefaultCPUAllocator: not enough memory: you tried to allocate 8589934592 bytes.",
        "MPS backend out of memory (MPS allocated: 9.01 GB)",
    ],
)
def test_each_systems_words_for_no_memory_are_known(text):
    assert is_out_of_memory(RuntimeError(text))


class Sigmoidal(nn.Linear):
    def __init__(self):
        super().__init__(3, 2)

    def loss(self, output, target):
        self.seen = output.dtype, torch.is_autocast_enabled("cpu")
        return nn.functional.binary_cross_entropy(output[:, 0].sigmoid(), target.float())


def test_an_owners_loss_runs_outside_autocast():
    made = recipe(
        (3,),
        model=ModelSpec(name=f"python:{__name__}:Sigmoidal"),
        train=training(precision="mixed"),
        own_methods=True,
    )
    engine = LocalEngine(made, CPU)
    engine.train(
        engine.first_weights(), Blocks.of(POINTS), Plan(spec=made.train, seed=0), {}, lambda *_: True
    )
    assert engine.model.seen == (torch.float32, False)


def test_the_loss_scale_that_a_round_found_carries_over():
    made, model = recipe((3,), train=training(local_steps=8, lr=1e-9)), nn.Linear(3, 2)
    objective, data = Objective(made, Built(model, [], [])), Blocks.of(Dataset(POINTS.x * 2000, POINTS.y))
    objective.half, state, scales = torch.float16, {}, []
    for steps in (8, 1):
        state = train(
            model, objective, data, Plan(spec=made.train.in_steps(steps), seed=0), state, lambda *_: True
        )[1]
        scales.append(float(state["loss_scale"]))
    assert scales[0] == scales[1] < 512 and state["clean_steps"] > 1


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 2, batch_first=True)

    def forward(self, x):
        return self.lstm(x.unsqueeze(1))[0][:, -1]


@pytest.mark.filterwarnings("ignore")
def test_a_traced_lstm_follows_its_weights_to_another_device_and_back():
    script, x = dump_script(torch.jit.trace(Recurrent(), torch.ones(2, 3))), torch.ones(2, 3)
    away = load_script(script, META)
    assert 'device("meta")' in away.lstm.code and 'device("cpu")' not in away.lstm.code
    assert away(x.to(META)).device == META
    there = load_script(script)
    expected = there(x)
    point_at(there, META)
    assert torch.equal(load_script(dump_script(place(there, CPU)))(x), expected)


@pytest.mark.parametrize(("shape", "size"), [((10, 13), 8), ((2, 2), 7), ((9, 5), (4, None))])
def test_pooling_for_apples_gpu_gives_torchs_values(shape, size):
    x = torch.randn(2, 3, *shape)
    torch.testing.assert_close(pool_by_products(x, size), nn.AdaptiveAvgPool2d(size)(x))


def test_checkpointing_draws_the_same_dropout_again_without_torchs_help():
    def gradient(run):
        torch.manual_seed(0)
        x = torch.ones(100, requires_grad=True)
        run(lambda x: nn.functional.dropout(x).square().sum(), x).backward()
        return torch.cat([x.grad, torch.rand(1)])

    forgetful = functools.partial(checkpoint, use_reentrant=False, preserve_rng_state=False)
    right = gradient(lambda function, x: function(x))
    assert not torch.equal(gradient(forgetful), right)
    assert torch.equal(gradient(functools.partial(forgetful, context_fn=lambda: same_draws(torch))), right)


class Faulty(nn.Linear):
    def __init__(self, fault):
        super().__init__(3, 2)
        self.fault = fault

    def forward(self, x):
        output = super().forward(x)
        if output.dtype == torch.float32:
            return output
        return {"nan": lambda: output / 0, "sign": lambda: -output, "error": lambda: output[0, 9]}[
            self.fault
        ]()


@pytest.mark.parametrize(
    ("fault", "spare", "words"),
    [
        ("nan", PLENTY, "not finite"),
        ("nan", 0, "not finite"),
        ("sign", PLENTY, "differs"),
        ("error", 0, "index 9"),
    ],
)
def test_a_wrong_step_in_half_precision_falls_back_to_float32(fault, spare, words):
    model = ModelSpec(name=f"python:{__name__}:Faulty", args={"fault": fault})
    engine = LocalEngine(recipe((3,), model=model, train=training(precision="mixed")), CPU)
    notice = engine.check(engine.first_weights(), Blocks.of(POINTS), spare)
    assert words in notice and "trains in float32" in notice and engine.objective.half is None


def test_a_device_that_cannot_take_the_step_gives_way_to_the_cpu_or_declines():
    made, data = recipe((3,)), Blocks.of(POINTS)
    plain, engine, plan = LocalEngine(made, CPU), LocalEngine(made, META), Plan(spec=made.train, seed=0)
    with pytest.raises(PotluckError, match="the CPU cannot take its place") as caught:
        engine.check(weights := plain.first_weights(), data, spare=0)
    assert caught.value.code == Code.WRONG_STEP
    assert "trains on the CPU" in engine.check(weights, data, PLENTY)
    torch.testing.assert_close(
        *(e.train(weights, data, plan, {}, lambda *_: True).changes for e in (plain, engine))
    )


@pytest.mark.parametrize("name", ["cnn", "resnet18", "python:edge_agent.worker.self_tests:Medley"])
def test_honest_rounding_raises_no_alarm(name):
    engine = LocalEngine(
        recipe((1, 40, 40), model=ModelSpec(name=name), train=training(precision="mixed")), CPU
    )
    assert engine.check(engine.first_weights(), Blocks.of(IMAGES), PLENTY) == "" and engine.objective.half


@pytest.mark.parametrize("factor", [0, -1])
def test_a_deep_networks_tolerance_does_not_hide_a_wrong_gradient(factor):
    made = recipe((1, 40, 40), model=ModelSpec(name="resnet18"), train=training(precision="mixed"))
    engine = LocalEngine(made, CPU)
    for parameter in engine.model.parameters():
        parameter.register_hook(lambda gradient: factor * gradient)
    assert "differs from the CPU's" in engine.check(engine.first_weights(), Blocks.of(IMAGES), PLENTY)


def test_the_check_leaves_batchnorms_statistics_as_they_were():
    engine = LocalEngine(
        recipe((1, 40, 40), model=ModelSpec(name="cnn"), train=training(precision="mixed")), CPU
    )
    weights = engine.first_weights()
    assert engine.check(weights, Blocks.of(IMAGES), PLENTY) == ""
    torch.testing.assert_close(engine.layout.read(engine.model), weights, rtol=0, atol=0)


class Packing(Recurrent):
    def forward(self, x):
        lengths = (x[:, 0] * 0 + 1).long().to("cpu")
        return self.lstm(nn.utils.rnn.pack_padded_sequence(x.unsqueeze(1), lengths, True))[1][0][0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("traced", [True, False])
def test_on_cuda_lengths_stay_on_the_cpu_and_an_lstm_traced_for_evaluation_can_train(traced):
    model = load_script(
        dump_script(torch.jit.trace(Packing().eval(), torch.ones(2, 3)) if traced else Packing())
    )
    point_at(model, CUDA)
    assert 'device("cpu")' in model.code
    assert not traced or model.lstm.graph.findNode("aten::lstm").namedInput("train").toIValue()
