import numpy as np
import pytest
import torch

from potluck.errors import PotluckError
from tests.jobs import Job, saved, table


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    chance = np.random.default_rng(0)
    pay, work = chance.normal(4e4, 1e4, 400).round(), chance.choice(["Clerk", "Smith", "?"], 400)
    rich = np.where((pay > 4.5e4) | (work == "Smith"), "yes", "no")
    columns = {"id": range(400), "pay": [p if n % 9 else "" for n, p in enumerate(pay)], "work": work}
    path = table(
        tmp_path_factory.mktemp("table") / "a.csv", **columns, zip=chance.integers(101, 104, 400), rich=rich
    )
    return Job(path, label="rich", ignore=["id"], categorical=["zip"]).train(3)


def test_an_uncleaned_table_is_learnt_with_the_defaults(job):
    assert job.score().metrics["auc"] > 0.97 and job.recipe.inputs.model_shape == (2 + 4 + 4,)
    assert job.choices.startswith(
        "classification of rich, from 3 columns, with categories in work, zip; adam"
    )


@pytest.mark.parametrize("name", ["m.safetensors", "m.pt"])
def test_an_export_predicts_from_raw_rows(job, name):
    rows = [
        {"Work": " smith", "pay": None, "zip": "101"},
        {"work": "Pilot", "pay": "20,000.00", "zip": 999, "id": 1},
    ]
    with pytest.warns(UserWarning, match="category that the model did not learn"):
        first, second = (model := job.load(name)).predict(rows)
    assert (first["label"], second["label"], model.classes) == ("yes", "no", ["no", "yes"])
    assert sum(first["probabilities"].values()) == pytest.approx(1)
    with pytest.raises(PotluckError, match='no column "zip"'):
        model.predict([{"work": "Clerk", "pay": 1}])


def test_an_empty_number_gets_the_mean_and_a_flag_and_unknown_categories_share_a_slot(job):
    x = job.engine.objective.tensors(np.array([[np.nan, 3, 0]], np.float32))["x"]
    assert torch.equal(x[0], torch.tensor([0.0, 1, 0, 0, 0, 1, 1, 0, 0, 0]))


def test_tags_in_one_cell_are_several_labels(tmp_path):
    tags = Job(saved(tmp_path, 'a,tags\n1,"x, y"\n2,\n3,y\n'), label="tags", task="multilabel")
    assert (tags.classes, tags.y.tolist()) == (["x", "y"], [[1, 1], [0, 0], [0, 1]])


def test_a_recurrent_model_gets_its_sequences_as_they_are(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.random.default_rng(0).normal(size=(8, 5, 3)), y=[0, 1] * 4)
    assert Job(
        tmp_path / "a.npz", model="python:tests.own_models:Recurrent"
    ).start().recipe.inputs.model_shape == (5, 3)
