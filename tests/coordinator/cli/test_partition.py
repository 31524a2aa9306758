import json

import numpy as np
import pytest

from benchmarks.rig.federation import COORDINATOR, run
from potluck.data import partitions
from potluck.errors import PotluckError
from tests import samples

LABELS = np.arange(6000) % 10


def table(way, devices, *more):
    owners = way(LABELS, devices, np.random.default_rng(0), *more)
    return np.array([np.bincount(LABELS[owners == device], minlength=10) for device in range(devices)])


def test_each_way_has_its_shape_and_loses_no_sample():
    even, skewed, few = (
        table(partitions.iid, 7),
        table(partitions.dirichlet, 10, 0.5),
        table(partitions.few_labels, 7, 3),
    )
    assert even.sum() == skewed.sum() == few.sum() == 6000
    assert np.ptp(even.sum(1)) <= 1 and even.min() > 50 and (few > 0).sum(1).tolist() == [3] * 7
    full = skewed.cumsum(1)[:, :-1] >= 600
    assert full.any() and not skewed[:, 1:][full].any() and skewed.sum(1).min() >= 10


def test_what_cannot_be_split_is_refused():
    with pytest.raises(PotluckError, match="from 4 to 10"):
        table(partitions.few_labels, 3, 2)
    with pytest.raises(PotluckError, match="Raise --dirichlet"):
        table(partitions.dirichlet, 100, 1e-3)


def test_the_command_keeps_names_and_overwrites_nothing(tmp_path):
    (tmp_path / "a.csv").write_text("size,kind\n" + "1,oak\n2,elm\n" * 5)
    command = (
        *COORDINATOR,
        "partition",
        tmp_path / "a.csv",
        "-o",
        tmp_path / "parts",
        "--devices",
        2,
        "--labels",
        1,
    )
    for part in json.loads(run(*command, "--json").stdout):
        with np.load(part["path"]) as data:
            assert set(zip(data["x"][:, 0], data["y"], strict=True)) in ({(1, "oak")}, {(2, "elm")})
            assert part["samples"] == len(data["y"]) == 5
    samples.one_error(run(*command), "holds parts already")
