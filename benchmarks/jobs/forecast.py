"""The oil temperature of two transformers. The argument is a folder with ETTh1.csv and ETTh2.csv."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks.jobs import central
from benchmarks.jobs.federated import federated
from benchmarks.rig.results import report

WINDOW, DAY = 96, 24


def windows(logs: list[Any], start: float, end: float) -> Any:
    stretches = (log.OT.to_numpy(np.float32)[int(start * len(log)) : int(end * len(log))] for log in logs)
    return np.concatenate([np.lib.stride_tricks.sliding_window_view(one, WINDOW + DAY) for one in stretches])


def main(folder: Path) -> None:
    """The last fifth of each log is the test set."""
    logs = [pd.read_csv(folder / f"ETTh{number}.csv").assign(station=f"h{number}") for number in (1, 2)]
    rest, held, test = (windows(logs, *span) for span in ((0, 0.72), (0.72, 0.8), (0.8, 1)))

    def rmse(predicted: Any, actual: Any = test) -> float:
        return float(np.sqrt(np.mean((np.asarray(predicted) - actual[:, WINDOW:]) ** 2)))

    with tempfile.TemporaryDirectory() as scratch:
        pd.concat([log[: int(0.8 * len(log))] for log in logs]).to_csv(
            path := Path(scratch) / "log.csv", index=False
        )
        ours, settings, figures = federated("forecast", path, alpha=None)
    figures["rmse"] = rmse([one["value"] for one in ours.predict(list(test[:, :WINDOW]))])
    model, mean, spread = central.mlp(WINDOW, DAY, settings), float(rest.mean()), float(rest.std())

    def forecast(some: Any) -> Any:
        return model(torch.tensor((some[:, :WINDOW] - mean) / spread)) * spread + mean

    def loss(rows: central.Rows) -> Any:
        return ((forecast(rest[rows]) - torch.tensor(rest[rows, WINDOW:])) / spread).square().mean()

    central.fit(model, loss, lambda: -rmse(forecast(held), held), np.arange(len(rest)), settings)
    yesterday = rmse(test[:, WINDOW - DAY : WINDOW])
    report(
        "forecast", {"federated": figures, "central": rmse(forecast(test).detach()), "a_day_ago": yesterday}
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
