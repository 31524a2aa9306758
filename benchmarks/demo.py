"""How long `coordinator demo` takes, and how far it gets."""

import re
import statistics
import tempfile
import time

from benchmarks.rig.federation import COORDINATOR, run
from benchmarks.rig.results import report


def main() -> None:
    seconds = []
    accuracies: list[float] = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            started = time.monotonic()
            result = run(*COORDINATOR, "demo", "--output", f"{folder}/model.pt")
            seconds.append(round(time.monotonic() - started, 1))
        result.check_returncode()
        accuracies += map(float, re.findall(r"Test accuracy: ([\d.]+)%", result.stdout))
    report("demo", {"seconds": seconds, "median_seconds": statistics.median(seconds), "percent": accuracies})


if __name__ == "__main__":
    main()
