"""The headline figures beside Flower's faster runtime, in short runs. It fails if one is missed."""

import sys
import tempfile
from pathlib import Path

from benchmarks.rig import fashion
from benchmarks.rig.proxy import HOME_LINK
from benchmarks.rig.results import report
from benchmarks.round_time import AGENTS, lengths, one_step
from benchmarks.time_to_accuracy import arrival, race

TIMES_FASTER, FIRST_ROUND_SECONDS = {"loopback": 2, "home": 100, "time_to_accuracy": 3}, 5


def main(folder: Path) -> list[str]:
    parts, contest = fashion.split(folder, AGENTS, 0, None), race(folder, 0)
    home = one_step(parts, HOME_LINK, 12).potluck()
    pairs = {
        "loopback": (
            lengths(one_step(parts, None, 16).potluck()[1:]),
            lengths(one_step(parts, None, 16).start_server()[1:]),
        ),
        "home": (lengths(home[1:]), lengths(one_step(parts, HOME_LINK, 1).start_server())),
        "time_to_accuracy": tuple(
            {
                "median": round(arrival(marks), 1),
                "rounds": len(marks) - 1,
                "ready": round(marks[0].seconds, 1),
            }
            for marks in (contest.potluck(), contest.start_server())
        ),
    }
    faster = {name: round(flower["median"] / ours["median"], 2) for name, (ours, flower) in pairs.items()}
    first = lengths(home[:2])["median"]
    report("quick", {"seconds": pairs, "times_faster": faster, "first_round": first})
    missed = [
        f"{name} is {faster[name]} times faster, not {goal}"
        for name, goal in TIMES_FASTER.items()
        if faster[name] < goal
    ]
    return missed + [f"the first round takes {first} s"] * (first > FIRST_ROUND_SECONDS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit("; ".join(main(Path(scratch))) or None)
