"""Small versions of the examples, each in the sandbox for a few rounds."""

import csv
import importlib.util
import json
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image, ImageDraw

from potluck.job.file import read_job_file
from tests import samples
from tests.hub import READER, WRITER
from tests.jobs import saved
from tests.own_code import Running, write

EXAMPLES = Path(__file__).parents[3] / "examples"


def train(folder, example, data, rounds=3, model=None, **fields):
    """Alone in its fleet. Gives the reports, and how far the weights have moved."""
    text = (EXAMPLES / example / "train.py").read_text()
    text = re.sub(r'^MODEL = ".*"', f'MODEL = "{model[3:]}"', text, flags=re.M) if model else text
    text = text.replace('"q_proj", "v_proj"', '"c_attn"')
    text = text.replace(
        "Tokenizer.from_pretrained(MODEL", "Tokenizer.from_pretrained(MODEL, pad_token='<end>'"
    )
    source = {"train": str(data)} if fields.get("shards") else {"local": "x"}
    tables = {"code": {"hub": [model] if model else []}, "data": source}
    with Running(folder, write(folder, text, head=""), offered=[data], **tables) as running:
        first = running.script.first_weights
        weights, reports = {name: tensor.clone() for name, tensor in first.items()}, []
        for number in range(1, 1 + rounds):
            report, changes, *_ = running.round(number, weights, rounds=rounds, **fields)
            weights.update({name: weights[name] + change for name, change in changes.items()})
            reports.append(report)
        reports.append(running.round(rounds + 1, weights, rounds=rounds, evaluate_only=True).report)
    return reports, {name: float((weights[name] - first[name]).norm()) for name in first}


def need(*modules):
    for module in modules:
        if not importlib.util.find_spec(module):
            pytest.skip(f"needs {module}")


@pytest.mark.parametrize("folder", sorted(EXAMPLES.glob("own-*")), ids=lambda folder: folder.name)
def test_an_example_has_potluck_on_at_most_five_lines_beside_its_import(folder):
    lines = (folder / read_job_file(folder / "job.toml").code.run).read_text().splitlines()
    assert 2 <= sum(bool(re.search(r"\b(potluck|round)\.", line)) for line in lines) <= 5


@pytest.mark.slow
def test_both_modules_of_the_gan_change(tmp_path):
    _, moved = train(tmp_path, "own-gan", samples.local_data(tmp_path, 0, 20))
    assert {name.partition(".")[0] for name in moved} == {"generator", "critic"} and all(moved.values())


@pytest.mark.slow
@pytest.mark.parametrize("shards", [(), range(64)], ids=["local", "served"])
def test_lightning_validates_the_fleets_weights(tmp_path, shards):
    need("lightning")
    reports, _ = train(tmp_path, "own-lightning", samples.local_data(tmp_path, 0, 3), shards=shards)
    scores = [report.holdout.metrics["accuracy"] for report in reports]
    assert scores[0] < 0.3 and scores[-1] > 0.6
    assert [report.samples for report in reports[:3]] == [928 if shards else 1800] * 3


SCHEDULED = """
import transformers
class Net(torch.nn.Linear):
    def forward(self, x, labels):
        print("ROW", int(x))
        return {"loss": self.bias.sum() + 0 * super().forward(x).sum()}
trainer = transformers.Trainer(
    model := Net(1, 1),
    transformers.TrainingArguments(
        "out", max_steps=8, learning_rate=1, optim="sgd", max_grad_norm=0,
        per_device_train_batch_size=1, report_to="none"
    ),
    train_dataset=[{"x": [float(row)], "labels": 0} for row in range(1000)],
    callbacks=[potluck.TrainerCallback()],
)
trainer.train()
"""


@pytest.mark.slow
def test_a_trainers_schedule_runs_on_across_rounds_even_those_that_a_device_missed(tmp_path):
    with Running(tmp_path, write(tmp_path, SCHEDULED)) as running:
        moves = [-running.round(number, rounds=4).changes["bias"].item() for number in (1, 2, 2, 4)]
    assert moves == pytest.approx([(8 + 7) / 8, (6 + 5) / 8, (6 + 5) / 8, (2 + 1) / 8])

    with Running(tmp_path, write(tmp_path, SCHEDULED)) as other:
        other.round(rounds=4, seed=99)
    first, second = (re.findall(r"ROW (\d+)", one.output)[:2] for one in (running, other))
    assert first != second  # each device has batches of its own


@pytest.mark.slow
def test_the_trainer_learns_with_a_model_from_the_hub_and_no_network(tmp_path, hub):
    with (data := tmp_path / "train.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "category"), *[("a b", "one"), ("c d", "two")] * 200])
    reports, _ = train(tmp_path, "own-trainer", data, model=READER)
    losses = [report.holdout.metrics["loss"] for report in reports]
    assert losses == sorted(losses, reverse=True) and reports[-1].holdout.metrics["accuracy"] == 1
    assert (reports[0].samples, reports[0].holdout.samples) == (360, 40)


@pytest.mark.slow
def test_sft_sends_only_its_adapter(tmp_path, hub):
    need("trl")
    data = saved(tmp_path, (json.dumps({"prompt": "a b ", "completion": "c d"}) + "\n") * 60, "chats.jsonl")
    reports, moved = train(tmp_path, "own-sft", data, model=WRITER)
    assert all("lora" in name for name in moved)
    assert reports[-1].holdout.metrics["loss"] < reports[0].holdout.metrics["loss"]


@pytest.mark.slow
def test_the_detector_learns_with_loaders_in_the_sandbox(tmp_path):
    need("torchvision")
    for number in range(16):
        x, y = 40 + 30 * number, 40 + 70 * (number % 5)
        ImageDraw.Draw(image := Image.new("RGB", (640, 480))).ellipse((x, y, x + 100, y + 100), "red")
        image.save(saved(tmp_path, "", f"BCCD/JPEGImages/{number}.jpg"))
        box = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + 100}</xmax><ymax>{y + 100}</ymax>"
        cell = f"<a><object><name>RBC</name><bndbox>{box}</bndbox></object></a>"
        saved(tmp_path, cell, f"BCCD/Annotations/{number}.xml")
    listed = saved(tmp_path, " ".join(map(str, range(16))), "BCCD/ImageSets/Main/train.txt")
    shutil.copy(listed, listed.with_stem("val"))
    reports, _ = train(tmp_path, "own-detector", tmp_path / "BCCD", rounds=6)
    assert reports[-1].holdout.metrics["mAP"] > 0.2 + reports[0].holdout.metrics["mAP"]
