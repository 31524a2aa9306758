import json
from pathlib import Path

import pytest

from coordinator.jobs.grid import grid_of
from potluck.errors import PotluckError
from potluck.job.file import read_job_file, read_settings
from potluck.job.parsing import parse_spec
from potluck.job.recipe import Recipe
from tests import samples

JOB_EXAMPLES = ("banking77", "adult", "photos", "chat", "forecast", "anomalies", "several-labels")
SMALLEST = '[model]\nname = "mlp"\n[data]\ntrain = "a.npz"\n'


def read(tmp_path, content):
    (path := tmp_path / "café.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_job_file(path)


def test_only_model_and_data_are_required(tmp_path):
    spec = read(tmp_path, SMALLEST)
    assert (spec.name, spec.rounds, spec.task, spec.train.lr) == ("café", 10, None, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(tmp_path, encoding):
    text = f'name = "größe"\n{SMALLEST}[round]\ndeadline = "10m"\n'
    spec = read(tmp_path, text.replace("\n", "\r\n").encode(encoding))
    assert spec == read(tmp_path, text)
    assert (spec.name, spec.round.deadline) == ("größe", 600)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SMALLEST + "[train]\nlearning_rate = 1", '[train] has no key "learning_rate". Did you mean "lr"?'),
        (SMALLEST + "[trian]", 'a job has no key "trian". Did you mean "train"?'),
        (SMALLEST + "rounds = 3", "It belongs at the top"),
        ("lr = 0.1\n" + SMALLEST, "It belongs in [train]"),
        (SMALLEST.replace("mlp", "resnet"), '[model] name cannot be "resnet". Did you mean "resnet18"?'),
        ('[model]\nname = "mlp"', "[data] is missing"),
        (SMALLEST + 'local = "x"', "exactly one of"),
        (SMALLEST + "[train]\nlr = -1", "[train] lr should be greater than 0, and it is -1"),
        (SMALLEST + "[train]\nlr = nan", "finite"),
        (SMALLEST + "[train]\nbatch_size = true", "[train] batch_size should be a valid integer"),
        (SMALLEST + "[train]\nlocal_steps = 1\nlocal_epochs = 1", "only one of"),
        (SMALLEST + '[round]\ndeadline = "soon"', '[round] deadline: "soon" is not a duration'),
        (SMALLEST + "[round]\nmin_devices = 3\nmax_devices = 2", "below min_devices"),
        ('model = "mlp"\n[data]\ntrain = "a.npz"', "[model] must be a table"),
        (SMALLEST + 'test = "C:\\Users\\a.npz"', "forward slashes"),
        (SMALLEST + "test = \u201ca.npz\u201d", "curly quotes"),
        ('name = "\\u001b[31m"\n' + SMALLEST, "control characters"),
        (b"# gr\xf6\xdfe\n", "line 1 is not UTF-8"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(PotluckError) as caught:
        read(tmp_path, text)
    assert message in str(caught.value) and "café.toml" in str(caught.value)


def test_the_examples_are_valid():
    examples = sorted((Path(__file__).parents[3] / "examples").glob("*.toml"))
    assert len(examples) >= 2
    for path in examples:
        assert len(path.read_text().splitlines()) < 20 or path.stem not in JOB_EXAMPLES
        assert grid_of(read_settings(path)) if path.stem == "sweep" else read_job_file(path).rounds


def test_a_recipe_with_a_newer_key_asks_for_an_upgrade():
    with pytest.raises(PotluckError, match="Upgrade"):
        Recipe.parse('{"format": 1, "novelty": true}')


def test_a_recipe_leaves_no_default_out():
    stored = json.loads(samples.recipe((4,)).dump())
    assert stored.keys() == Recipe.model_fields.keys() and stored["train"]["weight_decay"] == 0


def test_secure_aggregation_that_is_off_is_as_no_privacy():
    job = {"model": {"name": "mlp"}, "data": {"local": "own"}}
    assert parse_spec({**job, "privacy": {"secure_aggregation": False}}) == parse_spec(job)
