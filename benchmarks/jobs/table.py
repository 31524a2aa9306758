"""Adult with an MLP. The argument is a folder with adult.data.gz and adult.test.gz, each with a header."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from benchmarks.jobs import central
from benchmarks.jobs.federated import federated
from benchmarks.rig.results import report


def main(folder: Path) -> None:
    train, test = (
        pd.read_csv(folder / f"adult.{name}.gz", skipinitialspace=True) for name in ("data", "test")
    )
    both, tested = pd.concat([train, test]), np.arange(len(train), len(train) + len(test))
    y = torch.tensor(both.pop("target").str.startswith(">").to_numpy()).long()
    ours, settings, figures = federated("adult", folder / "adult.data.gz")
    figures["auc"] = roc_auc_score(y[tested], [one["probabilities"][">50K"] for one in ours.predict(test)])

    numbers = both.select_dtypes("number").columns
    scaled = both.assign(**(both[numbers] - train[numbers].mean()) / train[numbers].std())
    x = torch.tensor(pd.get_dummies(scaled).to_numpy(np.float32))
    model, (rest, held) = central.mlp(x.size(1), 2, settings), central.split(len(train))

    def auc(rows: central.Rows) -> float:
        return float(roc_auc_score(y[rows], model(x[rows]).softmax(1)[:, 1].detach()))

    central.fit(
        model,
        lambda rows: torch.nn.functional.cross_entropy(model(x[rows]), y[rows]),
        lambda: auc(held),
        rest,
        settings,
    )
    typed = both.astype(dict.fromkeys(both.columns.difference(numbers), "category"))
    trees = HistGradientBoostingClassifier(random_state=0).fit(typed[: len(train)], y[: len(train)])
    trees_auc = roc_auc_score(y[tested], trees.predict_proba(typed[len(train) :])[:, 1])
    report("table", {"federated": figures, "central": auc(tested), "boosted_trees": trees_auc})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
