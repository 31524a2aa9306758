"""What a script sees of Potluck when it is run by hand."""

import pytest
import torch
from torch import nn

import potluck
from potluck.errors import Code, PotluckError
from potluck.own_code.inside.proximal import Proximal
from potluck.own_code.inside.rounds import Round
from potluck.own_code.inside.tensors import Tensors


def network():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))


def test_by_hand_a_script_trains_alone_on_its_own_data():
    seen = []
    for round_ in potluck.rounds(network(), alone=3):
        seen.append((round_.number, round_.total, round_.config, round_.should_stop, round_.indices(3)))
        round_.report(samples=3, train_loss=torch.tensor(0.5, requires_grad=True))
    assert seen == [(number, 3, {}, False, [0, 1, 2]) for number in (1, 2, 3)]
    assert str(potluck.data_path("./photos")) == "photos"


@pytest.mark.parametrize("length", [5, 20, 1000])
def test_the_devices_shares_of_served_data_make_up_the_whole(length):
    order, tensors = (
        {"number": 1, "total": 1, "config": {}, "job_seed": 3, "shard_count": 128},
        Tensors(network(), ()),
    )
    parts = [Round(tensors, {**order, "shards": range(s, s + 32)}).indices(length) for s in range(0, 128, 32)]
    assert sorted(row for part in parts for row in part) == list(range(length))
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


def test_roles_follow_from_gradients_and_from_what_is_named_local():
    model, tied = network(), nn.Linear(4, 4)
    model[0].weight.requires_grad_(False)
    tied.bias = model[0].bias
    outline = Tensors({"a": torch.nn.DataParallel(model), "b": tied}, [nn.BatchNorm1d, "a.2.b*"]).outline()
    shared = {name for name, tensor in outline["tensors"].items() if tensor["role"] != "local"}
    assert shared == {"a.0.bias", "a.2.weight", "b.weight"}
    assert (list(outline["frozen"]), outline["aliases"]) == (["a.0.weight"], {"b.bias": "a.0.bias"})


def grow(model, _):
    model[2] = nn.Linear(4, 3)


def thaw(model, _):
    model[0].weight.data += 1


def score_late(model, round_):
    model[2].weight.data += 1
    round_.score(samples=1, loss=1)


@pytest.mark.parametrize(
    ("mistake", "code", "words"),
    [
        (grow, Code.SCRIPT_CHANGED_MODEL, '"2.weight"'),
        (thaw, Code.SCRIPT_CHANGED_FROZEN, '"0.weight" was frozen'),
        (score_late, Code.SCRIPT_SCORED_LATE, "as they came"),
        (None, Code.SCRIPT_NO_REPORT, "round.report"),
        (lambda _, r: r.score(samples=1, accuracy=93), Code.OTHER, "percentage"),
        (lambda _, r: r.report(samples=0, train_loss=1), Code.OTHER, "above 0"),
        (lambda _, r: r.report(samples=1, train_loss=torch.ones(2)), Code.OTHER, "one number"),
    ],
)
def test_a_mistake_shows_when_run_by_hand_too(mistake, code, words):
    (model := network())[0].weight.requires_grad_(False)
    with pytest.raises(PotluckError, match=words) as caught:
        for round_ in potluck.rounds(model):
            if mistake:
                mistake(model, round_)
                round_.report(samples=1, train_loss=1)
    assert caught.value.code == code


@pytest.mark.parametrize(
    ("model", "local", "words"),
    [
        ([network()], (), "dictionary"),
        (network(), ["head"], "matches no tensor"),
        (network(), "*", "no parameter to share"),
        (nn.LazyLinear(2), (), "no shape yet"),
    ],
)
def test_a_model_that_cannot_be_shared_is_refused(model, local, words):
    with pytest.raises(PotluckError, match=words):
        potluck.rounds(model, local=local)


@pytest.mark.parametrize("with_closure", [False, True])
def test_fedprox_pulls_once_a_step_however_the_gradients_are_made(with_closure):
    weight = nn.Parameter(torch.zeros(1))
    optimizer, proximal = torch.optim.SGD([weight], lr=1), Proximal([weight], mu=0.5)

    def gradients():
        optimizer.zero_grad()
        for _ in range(2):  # accumulated
            (0.5 * weight).sum().backward()

    with pytest.raises(PotluckError, match="none was taken"):
        proximal.require_step()
    for _ in range(2):
        optimizer.step(gradients) if with_closure else (gradients(), optimizer.step())
    proximal.end()
    assert weight.item() == -1 - (1 + 0.5 * -1)
