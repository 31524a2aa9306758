import math
import sys

import dp_accounting as dp
import pytest

from potluck.errors import PotluckError
from potluck.privacy import accounting
from potluck.privacy.accounting import Steps, epsilon_of, noise_for, rounds_within


def sampled(noise, rate, count):
    return dp.SelfComposedDpEvent(dp.PoissonSampledDpEvent(rate, dp.GaussianDpEvent(noise)), count)


@pytest.mark.parametrize(("noise", "epsilon"), [(10, 3.85), (1, 77.3)])
def test_twenty_rounds_that_replace_a_device_spend_the_known_figures(noise, epsilon):
    assert epsilon_of([Steps.of_device(noise, 20)], 1e-5) == pytest.approx(epsilon, rel=0.003)


def test_epsilon_is_the_librarys_for_replacing_a_device():
    accountant = dp.pld.PLDAccountant(dp.NeighboringRelation.REPLACE_ONE)
    theirs = accountant.compose(dp.GaussianDpEvent(10), 20).get_epsilon(1e-5)
    assert epsilon_of([Steps.of_device(10, 1)] * 20, 1e-5) == pytest.approx(theirs, rel=1e-4)


def test_epsilon_is_the_librarys_for_steps_of_both_levels():
    events = [
        sampled(2.5, 1 / 30, 300),
        sampled(4.0, 0.25, 8),
        dp.GaussianDpEvent(15),
        dp.GaussianDpEvent(15),
    ]
    theirs = dp.pld.PLDAccountant().compose(dp.ComposedDpEvent(events)).get_epsilon(1e-5)
    ours = [Steps(noise=2.5, rate=1 / 30, count=30)] * 10 + [Steps(noise=4.0, rate=0.25, count=8)]
    assert theirs <= epsilon_of([*ours, Steps.of_device(30, 2)], 1e-5) <= 1.001 * theirs


def test_the_noise_is_the_least_that_lasts_for_all_rounds():
    noise = noise_for(3.0, 1e-5, lambda z: Steps.of_device(z, 20))
    assert 0 <= noise - 2 * 20**0.5 * dp.get_sigma_gaussian(3.0, 1e-5) < 0.1
    assert (rounds_within(3.0, 1e-5, noise), rounds_within(3.0, 1e-5, noise - 0.1)) == (20, 19)
    assert noise_for(0.001, 1e-5, lambda z: Steps.of_device(z, 20)) is None


@pytest.mark.parametrize(
    "spent",
    [
        [Steps(noise=0.001, rate=0.01, count=100)],
        [Steps(noise=1.0, rate=0.5, count=10**6)],
        [Steps(noise=900.0, rate=1e-6, count=10**15)],
        [Steps(noise=1.0, rate=0.01, count=10), Steps.of_device(0.001, 5)],
        [Steps(noise=1 + n / 100, rate=0.01, count=10) for n in range(20)],
    ],
)
def test_what_would_take_gigabytes_gets_the_looser_bound(spent, monkeypatch):
    monkeypatch.delattr(dp.pld, "PLDAccountant")
    assert 0 < epsilon_of(spent, 1e-5) < math.inf


def test_no_noise_has_no_bound_and_no_steps_cost_nothing():
    assert (epsilon_of([Steps.of_device(0, 1)], 1e-5), epsilon_of([], 1e-5)) == (math.inf, 0)


def test_without_the_library_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "dp_accounting", None)
    with pytest.raises(PotluckError, match=r"potluck-train\[privacy\]"):
        accounting.library()
