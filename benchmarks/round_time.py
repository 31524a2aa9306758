"""A round of ResNet-18 (11 M parameters) on 4 agents with one tiny step each, beside Flower.

Arguments pick among the links: loopback, home.
"""

import functools
import itertools
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.rig import fashion
from benchmarks.rig.contest import Contest, Mark
from benchmarks.rig.proxy import HOME_LINK, Link
from benchmarks.rig.results import report, spread

AGENTS = 4


def lengths(marks: list[Mark]) -> dict[str, float]:
    return spread([later.seconds - earlier.seconds for earlier, later in itertools.pairwise(marks)])


def one_step(parts: list[Path], link: Link | None, rounds: int, codec: str = "auto") -> Contest:
    job = {
        "seed": 0,
        "rounds": rounds,
        "model": {"name": "resnet18"},
        "data": {"local": "part"},
        "train": {"lr": 0.01, "momentum": 0.9, "batch_size": 8, "local_steps": 1},
        "round": {"min_devices": AGENTS, "quorum": 1.0},
        "compression": {"codec": codec},
    }
    return Contest(job, parts, link)


def measure(parts: list[Path], link: Link | None) -> dict[str, Any]:
    contest = functools.partial(one_step, parts, link)
    # The first round warms up. On a slow link, Flower's are all alike.
    marks = contest(10).potluck()
    times = {"potluck": lengths(marks[1:]), "potluck_first_round": lengths(marks[:2])}
    if link:
        times.update(
            start_server=lengths(contest(2).start_server()), superlink=lengths(contest(2).superlink())
        )
    else:
        times.update(
            potluck_uncompressed=lengths(contest(6, "none").potluck()[1:]),
            start_server=lengths(contest(10).start_server()[1:]),
            start_server_as_installed=lengths(contest(6).start_server(allocator={})[1:]),
            superlink=lengths(contest(4).superlink()[1:]),
        )
    fastest = min(seconds["median"] for name, seconds in times.items() if not name.startswith("potluck"))
    return {"seconds": times, "times_faster": round(fastest / times["potluck"]["median"], 1)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        files = fashion.split(Path(folder), AGENTS, 0, None)
        for name in sys.argv[1:] or ["loopback", "home"]:
            report(f"round_time_{name}", measure(files, {"loopback": None, "home": HOME_LINK}[name]))
