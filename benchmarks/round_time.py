"""A round of ResNet-18 (11 M parameters) on 4 agents with one tiny step each, beside Flower.

Arguments pick among the links: loopback, home.
"""

import contextlib
import itertools
import re
import statistics
import sys

from benchmarks.rig import fashion
from benchmarks.rig.federation import free_port
from benchmarks.rig.proxy import HOME_LINK, Link, Proxy
from benchmarks.rig.results import federation, report

AGENTS, BATCH = 4, 8
_FLOWER = sys.executable, "-m", "benchmarks.rig.flower"


def summary(seconds: list[float]) -> dict[str, float]:
    ends = {"median": statistics.median(seconds), "shortest": min(seconds), "longest": max(seconds)}
    return {"rounds": len(seconds), **{key: round(value, 2) for key, value in ends.items()}}


def addresses(stack: contextlib.ExitStack, target: str, link: Link | None) -> list[str]:
    """Each agent has a link of its own."""
    return [stack.enter_context(Proxy(target, link)).address if link else target for _ in range(AGENTS)]


def potluck(link: Link | None, rounds: int) -> dict[str, float]:
    with federation() as running, contextlib.ExitStack() as stack:
        parts = fashion.split(running.folder, AGENTS, 0, None)
        for number, address in enumerate(addresses(stack, running.address, link)):
            running.join(f"agent-{number}", f"--data=part={parts[number]}", address=address)
        settings = {
            "rounds": 1 + rounds,
            "model": {"name": "resnet18"},
            "data": {"local": "part"},
            "train": {"lr": 0.01, "batch_size": BATCH, "local_steps": 1},
            "round": {"min_devices": AGENTS, "quorum": 1.0},
        }
        job = running.submit(settings)
        assert {round_["devices"] for round_ in running.finish(job, 3000)["rounds"]} == {AGENTS}
        # From one round's first assignment to the next one's, which includes the commit.
        starts = [running.assignments(job, number)[0]["issued_at"] for number in range(2, 2 + rounds)]
        return summary([later - earlier for earlier, later in itertools.pairwise(starts)])


def flower(link: Link | None, rounds: int) -> dict[str, float]:
    with federation() as running, contextlib.ExitStack() as stack:
        running.server.stop()
        parts, target = fashion.split(running.folder, AGENTS, 0, None), f"127.0.0.1:{free_port()}"
        server = running.start(*_FLOWER, "server", target, AGENTS, 1 + rounds)
        server.expect("round 0 at")
        for part, address in zip(parts, addresses(stack, target, link), strict=True):
            running.start(*_FLOWER, "client", address, part, BATCH)
        assert (
            server.popen.wait(3000) == 0
            and server.output.count(f"{AGENTS} results and 0 failures") == 1 + rounds
        ), server.output
        ends = [float(time) for time in re.findall(r"round \d+ at (\S+)", server.output)][1:]
        return summary([later - earlier for earlier, later in itertools.pairwise(ends)])


def main() -> None:
    for name in sys.argv[1:] or ["loopback", "home"]:
        link = {"loopback": None, "home": HOME_LINK}[name]
        ours, theirs = potluck(link, 10), flower(link, 2 if link else 9)
        faster = round(theirs["median"] / ours["median"], 1)
        report(f"round_time_{name}", {"potluck": ours, "flower": theirs, "times_faster": faster})


if __name__ == "__main__":
    main()
