import pytest

from coordinator.cli.steering import parse_pairs
from coordinator.jobs.changing import changed_spec
from potluck.errors import PotluckError
from potluck.job.parsing import parse_spec
from tests import samples

PRIVATE = {"privacy": {"noise_multiplier": 1.0, "clipping_norm": 1.0}}


def changed(*pairs, **tables):
    return changed_spec(parse_spec(samples.job(**tables)), parse_pairs(list(pairs)))


def test_values_are_read_as_in_a_job_file_and_an_empty_one_removes_its_key():
    spec = changed(
        *(
            "train.lr=1e-3",
            "round.deadline=10m",
            'compression.codec="int8"',
            "compression.ratio=",
            "train.local_steps = 5",
        ),
        compression={"ratio": 50},
        train={"local_epochs": 2},
    )
    assert (spec.train.lr, spec.round.deadline, spec.compression.codec) == (0.001, 600, "int8")
    assert (spec.compression.ratio, spec.train.local_epochs, spec.train.local_steps) == (None, None, 5)


def test_the_rate_of_a_head_that_trains_alone_follows_lr():
    tables = {"model": {"name": "mlp", "tune": "head"}, "train": {"lr": 0.1, "head_lr": 0.1}}
    assert changed("train.lr=0.01", **tables).train.head_lr == 0.01


@pytest.mark.parametrize(
    ("pair", "tables", "words"),
    [
        ("lr=0.1", {}, r"belongs in \[train\]"),
        ("train.learning_rate=0.1", {}, '"lr"'),
        ("train.lr=0,1", {}, "lr"),
        ("train.lr=nan", {}, "lr"),
        ("train.lr=2026-01-01", {}, "lr"),
        ("train.lr=-1", {}, "greater than 0"),
        ("train.lr=", {}, "needs a value"),
        ("train.lr", {}, "no KEY=VALUE"),
        ("train.lr.x=1", {}, "lr"),
        ("train=1", {}, "is a table"),
        ("train.optimizer=adam", {}, "optimiser's state"),
        ("model.args.hidden=[4]", {}, 'weights = "job:'),
        ("seed=1", {}, "cannot change"),
        ("privacy.noise_multiplier=0", PRIVATE, "those terms"),
        ("round.min_devices=2", PRIVATE, "noise"),
        ("strategy.args.server_momentum=0.9", {"strategy": {"name": "FedAvgM"}}, "on or off"),
        ("code.config.x=1", {}, "no script"),
        ("rounds=100000000", {}, "limit"),
    ],
)
def test_what_cannot_be_set_is_refused_with_the_reason(pair, tables, words):
    with pytest.raises(PotluckError, match=words):
        changed(pair, **tables)
