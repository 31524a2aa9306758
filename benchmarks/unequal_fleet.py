"""Three honest devices with 50,000, 500 and 500 samples, with screening and without."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.rig import fashion
from benchmarks.rig.federation import COORDINATOR, Federation
from benchmarks.rig.results import report

SIZES, ROUNDS = (50_000, 500, 500), 10
PROGRAMS = {"screened": COORDINATOR, "unscreened": (sys.executable, "-m", "benchmarks.rig.unscreened")}


def measure(program: Sequence[str], folder: Path) -> dict[str, Any]:
    data, edges = fashion.load(fashion.TRAIN), np.cumsum((0, *SIZES))
    with Federation(folder) as running:
        running.serve(program=program)
        for device in range(len(SIZES)):
            part = data.take(slice(edges[device], edges[device + 1]))
            np.savez(path := folder / f"{device}.npz", x=part.x, y=part.y)
            running.join(f"device-{device}", f"--data=own={path}")
        everyone = {"min_devices": len(SIZES), "quorum": 1.0}
        jobs = (
            fashion.mlp_job(s, ROUNDS, "own", model={"name": "lenet"}, round=everyone) for s in fashion.SEEDS
        )
        accuracies = [running.finish(running.submit(job), 900)["rounds"][-1]["test_accuracy"] for job in jobs]
        return {
            "accuracies": accuracies,
            "rejected": sum(d["updates_rejected"] for d in running.devices().values()),
        }


def main() -> None:
    figures = {}
    for name, program in PROGRAMS.items():
        with tempfile.TemporaryDirectory() as folder:
            figures[name] = measure(program, Path(folder))
    report("unequal_fleet", figures)


if __name__ == "__main__":
    main()
