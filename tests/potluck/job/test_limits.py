import functools

import pytest
import torch
from torch import nn

from potluck.errors import Code, PotluckError
from potluck.job.file import read_job_file
from potluck.job.parsing import parse_new_job, parse_spec
from potluck.job.spec import ModelSpec
from potluck.memory import memory_limit
from potluck.training.engine import LocalEngine
from tests.job_keys import KEYS, with_key
from tests.jobs import saved
from tests.samples import recipe

NESTED = functools.reduce(lambda inner, _: [inner], range(5000), [])
ABSURD = [10**5000, -(10**30), 1e308, 1e-300, "x" * 100_000, [1] * 200_000, NESTED, {"a": NESTED}]


@pytest.mark.parametrize("key", KEYS, ids=".".join)
def test_an_absurd_value_is_refused_with_its_key_and_the_limit(key):
    for value in ABSURD:
        with pytest.raises(PotluckError, match=rf"{key[-1]}.* The limit is \d") as caught:
            parse_new_job(with_key(key, value))
        assert len(str(caught.value)) < 200


@pytest.mark.parametrize(
    "key", ["rounds", "round.min_devices", "round.deadline", "privacy.noise_multiplier", "strategy.args.eta"]
)
def test_a_new_job_has_limits_that_a_stored_one_is_not_held_to(key):
    settings = with_key(path := key.split("."), 10**9)
    with pytest.raises(PotluckError, match=f"{path[-1]} is 1,000,000,000. The limit is"):
        parse_new_job(settings)
    assert "1000000000" in parse_spec(settings).model_dump_json()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a = " + "[" * 5000 + "]" * 5000, "The limit is 16 levels"),
        ("a = " + "{a=" * 5000 + "1" + "}" * 5000, "The limit is 16 levels"),
        ("a." * 500_000 + "a = 1", "The limit is 16 levels"),
        ("[sweep]\na = " + "[" * 300 + "]" * 300, "The limit is 16 levels"),
        ("rounds = " + "9" * 5000, "The limit is 19 digits"),
        ("#" * 5_000_000, "at most 4"),
    ],
    ids=range(6),
)
def test_an_absurd_file_is_refused(tmp_path, text, words):
    with pytest.raises(PotluckError, match=words):
        read_job_file(saved(tmp_path, text, "job.toml"))


def towering():
    """Its layers take no memory, so a failure of the test does not either."""
    return nn.Sequential(*(nn.Linear(10_000, 10_000, device="meta") for _ in range(memory_limit() // 10**8)))


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (ModelSpec(name="mlp", args={"hidden": [10**7, 10**7]}), r"mlp take 400\S* TB.*This machine has"),
        (ModelSpec(name="mlp", args={"hidden": [2**62]}), "hidden takes at most 1,000 layers"),
        (ModelSpec(name="mlp", args={"hidden": [1] * 50_000}), "hidden takes at most 1,000 layers"),
        (ModelSpec(name=f"python:{__name__}:towering"), "take at least"),
    ],
)
def test_a_model_is_sized_before_it_is_built(model, words):
    with pytest.raises(PotluckError, match=words) as caught:
        LocalEngine(recipe((784,), model=model), torch.device("cpu"))
    assert caught.value.code == (Code.OTHER if "layers" in words else Code.OUT_OF_MEMORY)


def test_samples_that_no_step_has_room_for_are_refused():
    with pytest.raises(PotluckError, match="Lower resize"):
        LocalEngine(
            recipe((1, 4096, 4096), model=ModelSpec(name="cnn", args={"channels": [4096]})),
            torch.device("cpu"),
        )
