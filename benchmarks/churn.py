"""Kills and restarts 3 of 10 agents in every round of a job with served data."""

import random
import statistics
import time

import psutil

from benchmarks.rig import fashion
from benchmarks.rig.federation import Federation
from benchmarks.rig.process import Process, until
from benchmarks.rig.results import federation, report

DEVICES, VICTIMS, ROUNDS = 10, 3, 10


def churned(running: Federation, agents: dict[str, Process], seed: int) -> tuple[float, int]:
    """The accuracy, and how many updates went missing. Victims are back in time to be killed again."""
    draw, job = random.Random(seed), running.submit(fashion.mlp_job(seed, ROUNDS), rounds=1)
    for number in range(1, ROUNDS + 1):
        time.sleep(draw.uniform(0.2, 1.5))
        for name in draw.sample(sorted(agents), VICTIMS):
            agents[name].kill()
            agents[name] = running.rejoin(name)
        rounds = running.finish(job)["rounds"]
        for agent in agents.values():
            agent.expect("online at")
        if number < ROUNDS:
            running.client.post(f"jobs/{job}/resume", rounds=1)
    return rounds[-1]["test_accuracy"], DEVICES * ROUNDS - sum(round_["devices"] for round_ in rounds)


def delay(running: Federation, agents: dict[str, Process], name: str) -> float:
    """The worst case: from the kill of the one agent that a round still waits for, to its commit."""
    (worker,) = psutil.Process(agents[name].popen.pid).children()
    worker.suspend()
    job = running.submit(fashion.mlp_job(0, 1, round={"quorum": 1.0}))
    until(lambda: f"{DEVICES - 1} of {DEVICES}" in running.brief_status(job)["reason"])
    started = time.monotonic()
    agents[name].popen.kill()
    until(lambda: running.brief_status(job)["rounds_done"])
    seconds = time.monotonic() - started
    worker.kill()
    agents[name] = running.rejoin(name)
    agents[name].expect("online at")
    return round(seconds, 2)


def main() -> None:
    with federation() as running:
        agents = {f"agent-{number}": running.join(f"agent-{number}") for number in range(DEVICES)}
        running.await_online(DEVICES)
        jobs = (running.submit(fashion.mlp_job(seed, ROUNDS)) for seed in fashion.SEEDS)
        calm = [running.finish(job, 600)["rounds"][-1]["test_accuracy"] for job in jobs]
        accuracies, missing = zip(*(churned(running, agents, seed) for seed in fashion.SEEDS), strict=True)
        delays = [delay(running, agents, name) for name in list(agents)[:3]]
    figures = {
        "undisturbed": calm,
        "churned": accuracies,
        "updates_missing": missing,
        "delay_seconds": delays,
    }
    report("churn", {**figures, "points_lost": 100 * (statistics.fmean(calm) - statistics.fmean(accuracies))})


if __name__ == "__main__":
    main()
