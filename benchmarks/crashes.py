"""Kills the server or its aggregator 20 times at random moments of a FedAdam job, and compares the result."""

import random
import time

import psutil

from benchmarks.rig import fashion
from benchmarks.rig.results import federation, report
from potluck.files import hash_file

DEVICES, ROUNDS, KILLS = 4, 40, 20


def main() -> None:
    draw = random.Random(0)
    strategy, everyone = {"name": "FedAdam", "args": {"eta": 0.01}}, {"min_devices": DEVICES, "quorum": 1.0}
    settings = fashion.mlp_job(0, ROUNDS, "clothes", strategy=strategy, round=everyone)
    settings["train"] = {"lr": 0.05, "momentum": 0.9, "batch_size": 64, "local_steps": 25}
    with federation() as running:
        for number, path in enumerate(fashion.split(running.folder, DEVICES, 0, alpha=0.5)):
            running.join(f"agent-{number}", f"--data=clothes={path}")
        running.finish(calm := running.submit(settings), 1200)

        job, killed_during = running.submit(settings), []
        for number in range(KILLS):
            time.sleep(draw.uniform(0, 3))
            status = running.brief_status(job)
            assert status["state"] == "running"
            killed_during.append(status["reason"])
            if number % 2:
                running.server.kill()
                running.serve()
            else:
                for child in psutil.Process(running.server.popen.pid).children():
                    if "coordinator.aggregation" in child.cmdline():
                        child.kill()
        rounds = running.finish(job, 1200)["rounds"]
        outcomes = [
            row["outcome"] for number in range(ROUNDS) for row in running.assignments(job, number + 1)
        ]
        figures = {
            "killed_during": killed_during,
            "no_gap_and_no_repeat": [round_["number"] for round_ in rounds] == list(range(1, ROUNDS + 1)),
            "assignments": len(outcomes),
            "accepted": outcomes.count("accepted"),
            "accuracy": rounds[-1]["test_accuracy"],
            "undisturbed_hash": hash_file(running.export(calm)),
            "disturbed_hash": hash_file(running.export(job)),
        }
    report("crashes", figures)


if __name__ == "__main__":
    main()
