from pathlib import Path

import pytest

from coordinator.aggregation.screening import Reference, screen
from coordinator.aggregation.update import Update
from coordinator.aggregation.weighting import coefficients
from tests import samples

FIRST = Reference(norm=20.0, buffer_norm=10.0)
LATER = FIRST._replace(update_norm=1.0)
LOCAL, SERVED = (samples.recipe((4,), local=local) for local in ("x", None))


def cohort(**columns):
    usual = {"base_version": 0, "samples": 100, "norm": 1.0}
    rows = zip(*columns.values(), strict=True)
    return [
        Update(i, Path(), **{**usual, "device": str(i), **dict(zip(columns, row, strict=True))})
        for i, row in enumerate(rows)
    ]


@pytest.mark.parametrize(
    ("updates", "reference", "rejected"),
    [
        (cohort(norm=[1, 2, 0.5, 1000, 1000]), FIRST, {3, 4}),
        # A device with a hundred times the samples goes more than a hundred times as far.
        (cohort(norm=[0.03, 0.03, 13], steps=[1, 1, 100], samples=[64, 64, 6400]), FIRST, set()),
        # Claiming steps that its samples do not need buys nothing, and claiming both buys little.
        (cohort(norm=[0.03, 0.03, 13], steps=[2, 2, 10**6]), FIRST, {2}),
        (cohort(norm=[1, 1, 100], steps=[2, 2, 10**6], samples=[100, 100, 10**8]), FIRST, {2}),
        # The answer lies far from the first weights, as in a regression on prices.
        (cohort(norm=[3, 3, 350], steps=[8, 8, 782], samples=[500, 500, 50_000]), FIRST, set()),
        (cohort(norm=[3, 3, 3000], steps=[8, 8, 7820], samples=[500, 500, 500_000]), FIRST, {2}),
        # A small device is not held to the length of its step, unless that will be stretched.
        (cohort(norm=[1, 1, 9], steps=[50, 50, 1], samples=[3200, 3200, 64]), FIRST, set()),
        # Two devices have nothing left to learn.
        (cohort(norm=[1e-4, 1e-4, 0.9]), FIRST._replace(update_norm=1e-4, peak_norm=1.0), set()),
        (cohort(norm=[1e-4, 1e-4, 4]), FIRST._replace(update_norm=1e-4, peak_norm=1.0), {2}),
        # One machine's GPUs neither hide their fault, nor get the others rejected.
        (cohort(norm=[1, 1, 900, 900, 900], device="abccc"), FIRST, {2, 3, 4}),
        (cohort(norm=[1, 1, 1e-3, 1e-3, 1e-3], device="abccc"), FIRST, set()),
        (cohort(samples=[50, 900, 60_000, 10**9, 700]), FIRST, {3}),
        (cohort(samples=[10, 10, 60_000]), FIRST, set()),
        (cohort(norm=[1, 1, 9], steps=[50, 50, 1], completed=[1, 1, 0.02]), FIRST, {2}),
        (cohort(buffer_norm=[10, 11, 1e6]), FIRST, {2}),
        (cohort(buffer_norm=[1e6]), FIRST, set()),  # unscaled inputs have large variances
        (cohort(norm=[0, 0, 0]), FIRST, set()),
        (cohort(norm=[1, 1000]), FIRST, {1}),
        (cohort(norm=[1000, 1000, 1]), LATER, {0, 1}),
        (cohort(norm=[9e14]), FIRST, {0}),
        # Sending next to nothing gets nobody else rejected.
        (cohort(norm=[5, 1e-6], buffer_norm=[10, 1e-9]), FIRST._replace(update_norm=1e-6), set()),
    ],
)
def test_screening(updates, reference, rejected):
    assert screen(updates, reference, LOCAL).keys() == rejected


def test_claiming_speed_buys_no_pass():
    timed = LOCAL.model_copy(update={"train": LOCAL.train.model_copy(update={"local_seconds": 9.0})})
    for norm, rejected in ((10, set()), (78, {2})):
        assert screen(cohort(norm=[0.2, 0.2, norm], steps=[100, 100, 10**5]), FIRST, timed).keys() == rejected


def test_honest_unequal_sizes_get_fedavgs_weights():
    updates = cohort(samples=[100, 900, 9000], steps=[2, 15, 141])
    assert coefficients(updates, LOCAL, 0) == pytest.approx([0.01, 0.09, 0.9])


def test_a_huge_claim_is_capped():
    assert coefficients(cohort(samples=[100, 100, 400_000]), LOCAL, 0)[2] == pytest.approx(20 / 22)


def test_a_faster_device_does_not_count_twice():
    slow, fast = coefficients(cohort(samples=[100, 200], steps=[10, 20]), SERVED, 0)
    assert slow == pytest.approx(fast) and slow * 10 + fast * 20 == pytest.approx(10 / 3 + 20 * 2 / 3)


def test_a_served_share_that_was_cut_short_does_not_outweigh_a_finished_one():
    cut, finished = coefficients(cohort(steps=[10, 100], completed=[0.1, 1]), SERVED, 0)
    assert finished > 0.8 > 2 * cut


def test_a_late_update_is_discounted():
    assert coefficients(cohort(base_version=[3, 0]), LOCAL, 3) == pytest.approx([0.5, 0.25])


def test_the_one_device_that_a_small_model_still_gets_wrong_is_not_rejected():
    updates = [
        Update(n, None, 2, 60, 8, 1.0, 1.0, norm, 0.0, str(n))
        for n, norm in enumerate([0.03, 2.9, 1e-4, 1e-4])
    ]
    assert screen(updates, Reference(1.1, 0.0, 0.5, 1.5), samples.recipe((4,), local="x")) == {}
