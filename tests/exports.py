"""A small job for each task, with raw samples to ask its model about."""

import json

import numpy as np
from PIL import Image

from tests.hub import READER, WRITER
from tests.jobs import Job, saved, table

TALK = [{"role": "user", "content": "a b"}, {"role": "assistant", "content": "c d e f"}]
ROWS = [
    {"size": 3.5, "colour": "red"},
    {"size": None, "colour": "<b>blue</b>"},
    {"size": 40, "colour": "red"},
]
_SIZES = [n % 50 if n % 7 else "" for n in range(90)]
_COLOURS = ["red", "<b>blue</b>", "red"] * 30


def _rows(folder, task=None, **label):
    path = table(folder / "a.csv", size=_SIZES, colour=_COLOURS, **label)
    return Job(path, task=task, **({"label": list(label)} if label else {})).train(), "row", ROWS


def classification(folder):
    return _rows(folder, kind=["<i>big</i>" if n % 50 > 24 else "smäll" for n in range(90)])


def multilabel(folder):
    return _rows(folder, "multilabel", hot=[1, 0, 1] * 30, wet=[0, 1] * 45)


def regression(folder):
    return _rows(
        folder, "regression", price=[1e6 + 30 * n for n in range(90)], rate=[n / 900 for n in range(90)]
    )


def reconstruction(folder):
    return _rows(folder, "reconstruction")


def forecast(folder):
    path = table(
        folder / "a.csv", hour=range(99), load=[round(500 + 90 * np.sin(n / 2), 2) for n in range(99)]
    )
    windows = [[{"load": 400 + 9 * n + row} for row in range(4)] for n in range(12)]
    return Job(path, label="load", time="hour", window=4, horizon=2).train(), "rows", windows


def photos(folder, model="cnn", side=20, **settings):
    chance, paths = np.random.default_rng(0), []
    for n in range(8):
        paths.append(folder / "photos" / ("dark", "light")[n % 2] / f"{n}.{('png', 'jpg')[n % 2]}")
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(chance.integers(60 + 190 * (n % 2), size=(50 + n, 60, 3), dtype=np.uint8)).save(
            paths[-1]
        )
    transform = {"resize": side + 4, "crop": side, "mean": [0.4, 0.5, 0.6], "std": 0.3}
    return Job(folder / "photos", model=model, transform=transform, **settings).train(), "image", paths[:3]


def texts(folder, tune="all"):
    path = table(
        folder / "a.csv", text=["a b", "b a b", "g h", "h g h g"] * 8, category=["up", "up", "no", "no"] * 8
    )
    job = Job(path, model={"name": READER, "tune": tune}, train={"lr": 0.01, "local_steps": 9})
    return job.train(), "text", ["a b", "h g h g h", "c"]


def language_model(folder):
    job = Job(saved(folder, "a b c d e f g h\n" * 30, "a.txt"), model=WRITER, sequence_length=12)
    return job.train(), "text", ["a b", "g"]


def chat(folder):
    path = saved(folder, "\n".join([json.dumps({"messages": TALK})] * 4), "a.jsonl")
    job = Job(path, model={"name": WRITER, "tune": "all"}, train={"lr": 0.01, "local_steps": 60})
    return job.train(), "messages", [TALK[:1], [*TALK, {"role": "user", "content": "g"}]]
