import pytest

from coordinator.jobs.budget import most_updates, outlook, with_noise_settled
from coordinator.jobs.changing import changed_spec
from potluck.errors import PotluckError
from potluck.job.parsing import parse_spec
from tests import samples

SAMPLE = {"level": "sample", "epsilon": 3}


def settled(privacy, **tables):
    return with_noise_settled(parse_spec(samples.job(20, "own", privacy=privacy, **tables)), 20)


def test_the_noise_follows_from_epsilon_and_lasts_for_the_jobs_rounds():
    spec = settled({"epsilon": 3.9})
    assert (spec.privacy.noise_multiplier, most_updates(spec.privacy)) == (9.89, 20)
    assert "20 rounds spend an epsilon of 3.9 at delta 1e-05" in outlook(spec, 20)[0]


def test_the_owner_is_told_if_devices_will_leave_early():
    (said,) = outlook(settled({"epsilon": 2, "noise_multiplier": 10}), 20)
    assert "epsilon of 3.85" in said and "leaves after 6 rounds" in said


@pytest.mark.parametrize(
    ("privacy", "tables", "cause"),
    [
        ({"epsilon": 1, "noise_multiplier": 1}, {}, "one round spends"),
        ({"epsilon": 1, "noise_multiplier": 0}, {}, "no noise"),
        ({"epsilon": 0.001}, {}, "Raise epsilon"),
        ({"epsilon": 3}, {"data": {"local": "own"}}, r"Give \[data\] test"),
        (SAMPLE, {"data": {"local": "own"}, "evaluate": {"holdout": 0.1}}, "remove .* holdout"),
        (SAMPLE, {"train": {"logit_adjustment": True}}, "logit_adjustment"),
        (SAMPLE, {"data": {"train": "a.npz"}}, "devices' own data"),
        (SAMPLE, {"model": {"file": "model.pt"}}, "TorchScript"),
        (SAMPLE, {"model": {"name": "hf:a/b", "tune": "all"}}, '"lora" or "head"'),
        (SAMPLE, {"task": "language_model"}, "many samples"),
        (SAMPLE, {"strategy": {"name": "QFedAvg"}}, "losses"),
        (SAMPLE, {"model": {}, "data": {"local": "own"}, "code": {"run": "train.py"}}, "steps of a script"),
    ],
)
def test_what_the_noise_would_not_cover_is_refused_with_the_fix(privacy, tables, cause):
    with pytest.raises(PotluckError, match=cause):
        settled(privacy, **tables)


def test_a_running_job_cannot_be_changed_to_count_seconds():
    with pytest.raises(PotluckError, match="fixed number of steps"):
        changed_spec(settled(SAMPLE), {"train.local_seconds": 5})
