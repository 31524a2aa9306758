"""Banking77 with MiniLM. The argument is a folder with its train.csv and test.csv."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers

from benchmarks.jobs import central
from benchmarks.jobs.federated import federated
from benchmarks.rig.results import report


def in_one_process(train: Any, test: Any, settings: dict[str, Any]) -> dict[str, Any]:
    name, classes = settings["model"]["name"][3:], sorted(set(train.category))
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=len(classes))
    texts = np.array([*train.text, *test.text])
    y = torch.tensor([classes.index(label) for label in (*train.category, *test.category)])

    def forward(rows: central.Rows) -> Any:
        return model(**tokenizer(texts[rows].tolist(), padding=True, return_tensors="pt")).logits

    def accuracy(rows: central.Rows) -> float:
        return float((central.outputs(forward, rows).argmax(1) == y[rows]).float().mean())

    rest, held = central.split(len(train))
    merits = central.fit(
        model,
        lambda rows: torch.nn.functional.cross_entropy(forward(rows), y[rows]),
        lambda: accuracy(held),
        rest,
        settings,
        list(model.classifier.parameters()),
        np.char.str_len(texts),
    )
    return {"held_out": merits, "accuracy": accuracy(np.arange(len(train), len(texts)))}


def main(folder: Path) -> None:
    train, test = (pd.read_csv(folder / f"{split}.csv") for split in ("train", "test"))
    model, settings, figures = federated("banking77", folder / "train.csv")
    figures["accuracy"] = float(
        np.mean([one["label"] for one in model.predict(list(test.text))] == test.category)
    )
    settings["train"].update(lr=0.00015, head_lr=0.005)  # it takes four times the steps in a row
    report("text", {"federated": figures, "central": in_one_process(train, test, settings)})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
