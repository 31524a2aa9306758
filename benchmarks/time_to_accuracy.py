"""From starting the server to a score of 84%, on home links with Dirichlet(0.5) data, beside Flower."""

import math
import tempfile
from pathlib import Path

from benchmarks.rig import fashion
from benchmarks.rig.contest import Contest, Mark
from benchmarks.rig.proxy import HOME_LINK
from benchmarks.rig.results import report, spread

AGENTS, TARGET = 4, 0.84


def race(folder: Path, seed: int) -> Contest:
    job = fashion.mlp_job(seed, 40, "part", round={"min_devices": AGENTS, "quorum": 1.0})
    return Contest(job, fashion.split(folder, AGENTS, seed, alpha=0.5), HOME_LINK, TARGET)


def arrival(marks: list[Mark]) -> float:
    return next((mark.seconds for mark in marks if (mark.accuracy or 0) >= TARGET), math.inf)


def main() -> None:
    runs: dict[str, list[list[Mark]]] = {"potluck": [], "start_server": [], "superlink": []}
    with tempfile.TemporaryDirectory() as folder:
        for seed in fashion.SEEDS:
            contest = race(Path(folder), seed)
            runs["potluck"].append(contest.potluck())
            runs["start_server"].append(contest.start_server())
            if not seed:  # it is far behind, and slow to run
                runs["superlink"].append(contest.superlink())
    seconds = {name: spread([*map(arrival, curves)]) for name, curves in runs.items()}
    fastest = min(seconds["start_server"]["median"], seconds["superlink"]["median"])
    faster = round(fastest / seconds["potluck"]["median"], 1)
    report("time_to_accuracy", {"seconds": seconds, "times_faster": faster, "curves": runs})


if __name__ == "__main__":
    main()
