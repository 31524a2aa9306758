"""Two of eight devices spoil every update. The six honest ones alone, with FedAvg, are the yardstick."""

import statistics
import sys
from typing import Any

from benchmarks.rig import fashion
from benchmarks.rig.federation import AGENT, Federation
from benchmarks.rig.results import federation, report

DEVICES, HONEST, ROUNDS = 8, 6, 10
SPLITS = {"dirichlet": 0.5, "iid": None}
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "honest dirichlet": ("dirichlet", {}),
    "nan": ("dirichlet", {}),
    "scaled": ("dirichlet", {}),
    "count": ("dirichlet", {}),
    "honest iid": ("iid", {}),
    "flipped FedTrimmedAvg": ("iid", {"name": "FedTrimmedAvg", "args": {"beta": 0.25}}),
    "flipped MultiKrum": (
        "iid",
        {"name": "MultiKrum", "args": {"num_malicious_nodes": 2, "num_nodes_to_select": 6}},
    ),
}


def measure(running: Federation, case: str, seed: int) -> tuple[float, list[str]]:
    split, strategy = CASES[case]
    offer = f"{'honest-' * case.startswith('honest')}{split}{seed}"
    job = running.submit(fashion.mlp_job(seed, ROUNDS, offer, name=case, strategy=strategy))
    accuracy = running.finish(job, 600)["rounds"][-1]["test_accuracy"]
    quarantined = [name for name, device in running.devices().items() if device["state"] == "quarantined"]
    for name in quarantined:
        running.client.post(f"devices/{name}/approve")
    return accuracy, quarantined


def main() -> None:
    with federation() as running:
        parts = {
            f"{split}{seed}": fashion.split(running.folder, DEVICES, seed, alpha)
            for split, alpha in SPLITS.items()
            for seed in fashion.SEEDS
        }
        for device in range(DEVICES):
            prefixes = ("", "honest-") if device < HONEST else ("",)
            offers = [
                f"--data={prefix}{name}={paths[device]}"
                for name, paths in parts.items()
                for prefix in prefixes
            ]
            program = AGENT if device < HONEST else (sys.executable, "-m", "benchmarks.rig.saboteur")
            running.join(f"{'honest' if device < HONEST else 'bad'}-{device}", *offers, program=program)
        running.await_online(DEVICES)
        figures = {}
        for case in CASES:
            runs = [measure(running, case, seed) for seed in fashion.SEEDS]
            figures[case] = {
                "mean_accuracy": statistics.fmean(accuracy for accuracy, _ in runs),
                "accuracies": str([accuracy for accuracy, _ in runs]),
                "quarantined": str([names for _, names in runs]),
            }
    report("bad_updates", figures)


if __name__ == "__main__":
    main()
