"""Text, conversations and photos, with models from the Hub."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from potluck.errors import PotluckError
from potluck.export_files import WEIGHTS_FILES, files_in_metadata
from tests.hub import READER, VIEWER, WORDS, WRITER
from tests.jobs import Job, fitter, saved, table

pytestmark = pytest.mark.usefixtures("hub")
TALK = [
    {"role": role, "content": content}
    for role, content in (
        ("system", "h"),
        ("user", "a b"),
        ("assistant", "c d"),
        ("user", "e"),
        ("assistant", "f"),
    )
]


def lines(folder, *records):
    return saved(folder, "\n".join(map(json.dumps, records)), "a.jsonl")


def words(tokens):
    return " ".join(WORDS[token] for token in tokens if token >= 0)


def as_folder(job):
    import safetensors

    path = job.export(f"folder/{WEIGHTS_FILES[job.recipe.model.tune != 'lora']}")
    with safetensors.safe_open(path, "pt") as file:
        for name, content in files_in_metadata(file.metadata()).items():
            saved(path.parent, content, name)
    return path.parent


@pytest.mark.parametrize("tune", ["all", "lora"])
def test_labelled_sentences_train_a_classifier_that_transformers_loads_too(tmp_path, tune):
    import peft
    import transformers

    path = table(
        tmp_path / "a.csv",
        text=["a b", "b a b", "g h", "h g h g"] * 8,
        category=["up", "up", "down", "down"] * 8,
    )
    job = Job(path, model={"name": READER, "tune": tune}, train={"lr": 0.01, "local_steps": 30}).train()
    ours = job.load().predict(["a b", "h g h g"])
    assert job.spec.task == "classification" and [one["label"] for one in ours] == ["up", "down"]
    folder = as_folder(job)
    if tune == "all":
        theirs = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    else:
        theirs = peft.PeftModel.from_pretrained(
            transformers.AutoModelForSequenceClassification.from_pretrained(READER[3:]), folder
        )
    tokens = transformers.AutoTokenizer.from_pretrained(folder)("a b", return_tensors="pt")
    assert theirs.eval()(**tokens).logits.softmax(1)[0].tolist() == pytest.approx(
        list(ours[0]["probabilities"].values()), abs=1e-5
    )


def test_text_is_packed_into_sequences_and_each_record_is_a_document(tmp_path):
    for path in (
        saved(tmp_path, b"\xef\xbb\xbfa b \r\n\r\nc d e\r\n", "a.TXT"),
        lines(tmp_path, {"Text": "a b c d e"}),
    ):
        assert [words(row) for row in Job(path, model=WRITER, sequence_length=3).x] == ["a b c d", "e <end>"]
    with pytest.raises(PotluckError, match="line 2 is not one whole JSON object"):
        Job(saved(tmp_path, '{"text": "a"}\n{"text": "b', "a.jsonl"), model=WRITER)


@pytest.mark.parametrize(
    ("record", "learnt"),
    [
        ({"messages": TALK}, "c d <end> f <end>"),
        ({"prompt": TALK[:-1], "completion": TALK[-1:]}, "f <end>"),
        ({"prompt": "a b", "completion": " c"}, "c <end>"),
        ({"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]}, "b <end>"),
    ],
)
def test_only_the_assistants_tokens_count(tmp_path, record, learnt):
    job = Job(lines(tmp_path, record), model=WRITER).start()
    assert (job.spec.task, job.spec.model.tune, words(job.x[job.y == 1])) == ("chat", "lora", learnt)
    tokens = torch.tensor(job.x[job.x >= 0])[None].long()
    labels = tokens.masked_fill(torch.tensor(job.y[job.x >= 0]) == 0, -100)
    assert job.score().loss == pytest.approx(
        job.engine.model.inner(tokens, labels=labels).loss.item(), rel=1e-5
    )


def test_a_chat_model_answers_as_it_was_taught(tmp_path):
    job = Job(
        lines(tmp_path, *[{"messages": TALK[1:3]}] * 4),
        model={"name": WRITER, "tune": "all"},
        train={"lr": 0.01, "local_steps": 40},
    )
    assert job.train().load().predict([TALK[1:2]]) == [{"text": "c d"}]


def test_photos_are_prepared_as_their_model_expects(tmp_path):
    for number in range(8):
        (folder := tmp_path / "photos" / ("dark", "light")[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((30 + number, 40), 30 + 190 * (number % 2), np.uint8)).save(
            folder / f"{number}.png"
        )
    settings = {"transform": {"flip": True, "rotation": True}, "train": {"lr": 0.02, "local_steps": 40}}
    job = Job(tmp_path / "photos", model=VIEWER, **settings).train()
    transform = job.recipe.inputs.transform
    assert (transform.resize, transform.crop, transform.std, transform.flip) == (
        [20, 20],
        [16, 16],
        [0.2] * 3,
        True,
    )
    found = job.load().predict([folder / "1.png", Image.new("RGB", (9, 9), (30, 30, 30))])
    assert [one["label"] for one in found] == ["light", "dark"]


def test_settings_that_do_not_suit_the_model_are_named(tmp_path):
    with pytest.raises(PotluckError, match="reads text, and"):
        fitter(READER, transform={"flip": True})
    with pytest.raises(PotluckError, match="chat needs a model that writes text"):
        fitter(READER, "chat")
    with pytest.raises(PotluckError, match='Set task = "chat"'):
        Job(lines(tmp_path, {"messages": TALK}), model=WRITER, task="language_model")
