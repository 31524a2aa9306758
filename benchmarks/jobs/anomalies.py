"""Fashion-MNIST less its shoes and bags, which are then the anomalies of the test set."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.jobs import central
from benchmarks.jobs.federated import federated
from benchmarks.rig import fashion
from benchmarks.rig.results import report

ODD = (5, 7, 8, 9)


def main() -> None:
    train, test = fashion.load(fashion.TRAIN), fashion.load(fashion.TEST)
    usual, odd = train.x[~np.isin(train.y, ODD)], np.isin(test.y, ODD)
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(path := Path(scratch) / "usual.npz", x=usual)
        ours, settings, figures = federated("anomalies", path, alpha=None)
    figures["auc"] = roc_auc_score(odd, [one["error"] for one in ours.predict(list(test.x))])
    model, (rest, held) = central.mlp(784, 784, settings), central.split(len(usual))

    def errors(images: np.ndarray) -> torch.Tensor:
        x = torch.tensor(images).flatten(1) / 255
        return torch.square(model(x) - x).mean(1)

    central.fit(
        model,
        lambda rows: errors(usual[rows]).mean(),
        lambda: -1000 * float(errors(usual[held]).mean()),
        rest,
        settings,
    )
    report(
        "anomalies", {"federated": figures, "central": roc_auc_score(odd, errors(np.array(test.x)).detach())}
    )


if __name__ == "__main__":
    main()
