import math
import random

import numpy as np
import pytest
import torch
from torch import nn

from potluck.codecs.delta import decode_delta, frame_delta
from potluck.codecs.guide import Guide, Plan
from potluck.codecs.projection import Projection
from potluck.errors import DivergedError, MalformedError
from potluck.job.spec import CompressionSpec
from potluck.models.layout import Layout
from potluck.secure.vectors import Residues, form_of
from tests.sums import added

MODEL = nn.Sequential(nn.Conv2d(6, 40, 3), nn.BatchNorm2d(40), nn.Linear(60, 50))
LAYOUT, PLAN = Layout.of(MODEL), Plan(4, False)
START, PARAMETERS = LAYOUT.read(MODEL), LAYOUT.names("parameter")


def noise(scale=0.01):
    return {name: scale * torch.randn(LAYOUT.entries[name].shape) for name in PARAMETERS}


def flat(tensors):
    return torch.cat([tensors[name].flatten() for name in PARAMETERS])


def one_round(guide, changes, weights):
    """The mean, and the next guide. `changes` become the residuals."""
    codec = Projection(LAYOUT, guide)
    total = added([codec.encode(one, START, w) for one, w in zip(changes, weights, strict=True)])
    mean = dict(codec.mean(total, sum(weights)))
    update = dict(decode_delta(LAYOUT, frame_delta(0, codec.as_update(mean, START)), 0))
    update = {**{name: torch.zeros_like(START[name]) for name in PARAMETERS}, **update}
    return update, Guide.load(LAYOUT, codec.next_guide(total, len(changes), mean).dump())


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("plan", [PLAN, Plan(0, False), Plan(0, True)])
def test_the_mean_and_the_residuals_add_up_to_the_changes_even_when_values_are_clipped(plan):
    guide, weights = Guide.first(LAYOUT, plan), [100, 300, 5000]
    for scale in (0.01, 0.01, 100.0, 1e-4):
        changes = [noise(scale) for _ in weights]
        owed = sum(w * flat(one) for one, w in zip(changes, weights, strict=True)) / sum(weights)
        mean, guide = one_round(guide, changes, weights)
        left = sum(w * flat(one) for one, w in zip(changes, weights, strict=True)) / sum(weights)
        assert (flat(mean) + left - owed).norm() < 1e-4 * owed.norm()
        assert (left.norm() > 0.5 * owed.norm()) == (scale == 100.0) or not plan.exact


def test_with_the_codec_none_the_mean_is_fedavgs_from_the_first_round_on_buffers_too():
    guide, weights = Guide.first(LAYOUT, Plan(0, True)), [1, 3, 4]
    for _ in range(2):
        own = [
            {"1.running_var": torch.rand(40) * 50, "1.num_batches_tracked": torch.tensor(8 * w)}
            for w in weights
        ]
        changes = [{**noise(), **buffers} for buffers in own]
        expected = {
            n: sum(w * one[n] for one, w in zip(changes, weights, strict=True)) / 8 for n in changes[0]
        }
        mean, guide = one_round(guide, changes, weights)
        for name, tensor in expected.items():
            torch.testing.assert_close(mean[name].float(), tensor, atol=2e-5, rtol=1e-5)


def test_the_bases_find_what_the_devices_have_in_common():
    common, guide = torch.randn(50, 2) @ torch.randn(2, 60), Guide.first(LAYOUT, PLAN)
    errors = []
    for _ in range(4):
        mean, guide = one_round(guide, [{**noise(), "2.weight": common.clone()} for _ in range(3)], [1] * 3)
        errors.append(float((mean["2.weight"] - common).norm() / common.norm()))
    assert errors[0] > 0.8 and errors[-1] < 0.2


def test_a_tensor_that_stood_still_costs_nothing_and_comes_back_when_it_moves():
    def size(guide):
        return Residues.packed_size(form_of(Projection(LAYOUT, guide).encode(noise(), START, 1)), 3)

    _, moving = one_round(Guide.first(LAYOUT, PLAN), [noise()], [1])
    _, guide = one_round(moving, [{**noise(), "2.weight": torch.zeros(50, 60)}], [1])
    assert size(guide) < size(moving) - 4 * 110 / 2
    for moves in (False, True):
        mean, guide = one_round(guide, [noise()], [1])
        assert bool(mean["2.weight"].any()) == moves


@pytest.mark.slow
def test_residuals_stay_bounded_over_200_rounds_with_30_percent_dropping_out():
    """One that drops out keeps the residual that it had, as its next assignment will say."""
    draw, guide, norms = random.Random(0), Guide.first(LAYOUT, PLAN), []
    weights, drifts = [draw.randint(50, 1000) for _ in range(10)], [noise() for _ in range(10)]
    residuals = [noise(0) for _ in weights]
    for _ in range(200):
        staying, fresh = draw.sample(range(10), 7), [noise() for _ in weights]
        for device in staying:
            residuals[device] = {
                n: residuals[device][n] + drifts[device][n] + fresh[device][n] for n in PARAMETERS
            }
        _, guide = one_round(guide, [residuals[d] for d in staying], [weights[d] for d in staying])
        norms.append(max(float(flat(one).norm()) for one in residuals))
    # With none of it sent, the drift would have doubled it.
    assert max(norms[150:]) < 1.3 * max(norms[50:100])


@pytest.mark.parametrize("scale", [1e-4, 0.0139, 1.0, 1e9])
def test_with_noise_at_the_coordinator_what_a_device_sends_is_within_the_bound(scale):
    codec, changes = Projection(LAYOUT, Guide(Plan(0, False), None, {}), clip=1.0), noise(scale)
    wanted = flat(changes) / max(1.0, float(flat(changes).norm()))
    vector = codec.encode(changes, START, 5000)
    sent = flat({name: sides[0] for name, sides in codec.mean(vector, 1.0)})
    assert vector.keys() == {"whole"} and sent.norm() <= 1.0 and (sent - wanted).norm() < 0.03


def test_the_ratio_sets_the_rank():
    layout = Layout.of(nn.Sequential(nn.Linear(784, 512), nn.Linear(512, 512)))
    ranks = [Plan.of(layout, CompressionSpec(ratio=ratio)).rank for ratio in (50, 200, 100_000)]
    assert ranks == [22, 5, 1] and Plan.of(layout, CompressionSpec(codec="none")) == (0, True)


def test_what_is_not_finite_or_not_of_this_guide_is_refused():
    codec = Projection(LAYOUT, Guide.first(LAYOUT, PLAN))
    with pytest.raises(DivergedError):
        codec.encode(noise(math.nan), START, 1)
    other = Projection(LAYOUT, Guide.first(LAYOUT, Plan(0, False))).encode(noise(), START, 1)
    with pytest.raises(MalformedError):
        dict(codec.mean(other, 1))
    with pytest.raises(MalformedError):
        Guide.load(LAYOUT, np.zeros(100, np.uint8).tobytes())
