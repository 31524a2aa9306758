"""Time to 86% on served data, with three fast agents alone, and with a fourth that is 10x slower.

Every worker gets a fixed share of one core, so that the four behave as separate machines would.
"""

import contextlib
import statistics
import threading
import time
from collections.abc import Iterator
from typing import Any

import psutil

from benchmarks.rig import fashion
from benchmarks.rig.federation import Federation
from benchmarks.rig.process import Process, until
from benchmarks.rig.results import federation, report

FAST, SLOW, PERIOD, TARGET = 0.45, 0.045, 0.1, 0.86


@contextlib.contextmanager
def throttled(agent: Process, share: float, offset: float) -> Iterator[None]:
    """Stops the worker for as long as it has run ahead of its share. Idle time is not saved up."""
    (worker,), done = psutil.Process(agent.popen.pid).children(), threading.Event()

    def used() -> float:
        with open(f"/proc/{worker.pid}/schedstat") as figures:
            return int(figures.read().split()[0]) / 1e9

    def regulate() -> None:
        done.wait(offset)
        while not done.is_set():
            started, before = time.monotonic(), used()
            done.wait(share * PERIOD)
            worker.suspend()
            done.wait(0.001)  # its time is counted once it has stopped
            done.wait((used() - before) / share - (time.monotonic() - started))
            worker.resume()

    (thread := threading.Thread(target=regulate)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def race(running: Federation, seed: int) -> dict[str, Any]:
    job = running.submit(fashion.mlp_job(seed, rounds=40))
    reached = until(
        lambda: [r["number"] for r in running.status(job)["rounds"] if (r["test_accuracy"] or 0) >= TARGET],
        600,
        0.5,
    )[0]
    running.client.post(f"jobs/{job}/cancel")
    slow = running.devices()["slow"]["id"]
    rows = [row for number in range(1, reached + 1) for row in running.assignments(job, number)]
    counted = {row["counted_in"] for row in rows if row["device_id"] == slow and row["outcome"] == "accepted"}
    seconds = [round(round_["seconds"], 2) for round_ in running.status(job)["rounds"][:reached]]
    time.sleep(5)  # for the cancelled work to wind down
    with_slow = len(counted & set(range(1, reached + 1)))
    return {"seconds": sum(seconds), "rounds": reached, "rounds_with_slow": with_slow, "each": str(seconds)}


def main() -> None:
    with federation() as running, contextlib.ExitStack() as stack:
        shares = {"fast-0": FAST, "fast-1": FAST, "fast-2": FAST, "slow": SLOW}
        agents = {name: running.join(name) for name in shares}
        running.await_online(4)
        for index, (name, share) in enumerate(shares.items()):
            stack.enter_context(throttled(agents[name], share, index * PERIOD / 3))
        mixed, alone = [], []
        for seed in fashion.SEEDS:  # in turns, so that a drift in the machine's speed touches both
            running.agent_cli("slow", "resume")
            until(lambda: not running.devices()["slow"]["reason"])
            mixed.append(race(running, seed))
            running.agent_cli("slow", "pause")
            until(lambda: running.devices()["slow"]["reason"])
            alone.append(race(running, seed))
        speeds = {name: round(device["samples_per_second"]) for name, device in running.devices().items()}
    seconds = [statistics.fmean(run["seconds"] for run in runs) for runs in (mixed, alone)]
    figures = {
        "samples_per_second": speeds,
        "with_slow": mixed,
        "fast_alone": alone,
        "ratio": seconds[0] / seconds[1],
    }
    share = sum(run["rounds_with_slow"] for run in mixed) / sum(run["rounds"] for run in mixed)
    report("stragglers", {**figures, "share_of_rounds_with_slow": share})


if __name__ == "__main__":
    main()
