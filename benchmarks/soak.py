"""1,000 rounds with churn: memory, file descriptors and storage, every 100 rounds."""

import contextlib
import functools
import random
import time
from pathlib import Path

import psutil

from benchmarks.rig import fashion
from benchmarks.rig.federation import Federation
from benchmarks.rig.process import Process, until
from benchmarks.rig.proxy import Proxy
from benchmarks.rig.results import federation, report
from coordinator.first_job import SAMPLE

ROUNDS = 1000


def megabytes_in(folder: Path, pattern: str) -> float:
    total = 0
    for path in folder.glob(pattern):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return round(total / 1e6, 1)


def usage(name: str, program: Process) -> dict[str, float]:
    process = psutil.Process(program.popen.pid)
    (worker,) = process.children()
    memory = {
        f"{name}{part}_mb": round(p.memory_info().rss / 1e6)
        for part, p in (("", process), ("_worker", worker))
    }
    return {**memory, f"{name}_descriptors": process.num_fds()}


def reached(running: Federation, job: str, number: int) -> bool:
    return bool(running.brief_status(job)["rounds_done"] >= number)


def main() -> None:
    draw, samples = random.Random(0), []
    data = {"train": str(SAMPLE / "train.npz"), "test": str(SAMPLE / "test.npz")}
    settings = fashion.mlp_job(
        0,
        ROUNDS,
        data=data,
        train={"lr": 0.01, "local_steps": 5},
        strategy={"name": "FedAvgM", "args": {"server_momentum": 0.5}},
    )
    with federation() as running, Proxy(running.address) as link:
        # One agent lives through it all, behind a link that keeps breaking. The others keep being killed.
        steady = running.join("steady", address=link.address)
        others = {name: running.join(name) for name in ("a", "b", "c")}
        running.await_online(4)
        job = running.submit(settings, rounds=100)
        for number in range(10, ROUNDS + 1, 10):
            until(functools.partial(reached, running, job, number), pause=0.1)
            if number % 100:
                link.cut()
            if number % 50 == 20:
                others[name := draw.choice(sorted(others))].kill()
                others[name] = running.rejoin(name)
            if number % 100 == 0:
                running.finish(job)
                running.await_online(4)
                time.sleep(2)  # for the sweep
                storage = {
                    "blobs_mb": megabytes_in(running.home, "blobs/**/*"),
                    "registry_mb": megabytes_in(running.home, "registry.db"),
                    "agent_home_mb": megabytes_in(running.folder, "steady/**/*"),
                }
                samples.append(
                    {
                        "round": number,
                        **usage("coordinator", running.server),
                        **usage("agent", steady),
                        **storage,
                    }
                )
                if number < ROUNDS:
                    running.client.post(f"jobs/{job}/resume", rounds=100)
        connections = sum(device["connections"] for device in running.devices().values())
    series = {key: str([sample[key] for sample in samples]) for key in samples[0]}
    report("soak", {**series, "connections": connections})


if __name__ == "__main__":
    main()
