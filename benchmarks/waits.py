"""How long a job takes to start on agents that are online, and to go on after the server is killed."""

import time
from typing import Any

from benchmarks.rig import fashion
from benchmarks.rig.federation import COORDINATOR, Federation
from benchmarks.rig.process import until
from benchmarks.rig.results import federation, report, spread
from benchmarks.round_time import AGENTS, one_step


def first_step(running: Federation, settings: dict[str, Any]) -> float:
    """From the start of the command until a device has its model and its data."""
    file, started = running.job_file(settings), time.time()
    assert running.start(*COORDINATOR, "start-round", file, "--rounds", 1, "--home", running.home).wait() == 0
    rows = running.assignments(running.client.get("jobs")[-1]["id"], 1)
    return float(min(row["issued_at"] + row["download_seconds"] for row in rows) - started)


def recovery(running: Federation, job: str, rounds: int) -> float:
    """From the kill until the next commit."""
    goal = running.brief_status(job)["rounds_done"] + rounds
    until(lambda: running.brief_status(job)["rounds_done"] >= goal, pause=0.1)
    killed = time.time()
    running.server.kill()
    done = running.serve().brief_status(job)["rounds_done"]
    until(lambda: running.brief_status(job)["rounds_done"] > done, pause=0.1)
    return time.time() - killed


def main() -> None:
    with federation() as running:
        for number, part in enumerate(parts := fashion.split(running.folder, AGENTS, 0, None)):
            running.join(f"agent-{number}", f"--data=part={part}")
        running.await_online(AGENTS)
        endless = one_step(parts, None, 10_000).job
        starts = [first_step(running, {**endless, "name": f"job-{number}"}) for number in range(3)]
        job = running.submit(endless)
        recoveries = [recovery(running, job, rounds) for rounds in (3, 10, 20)]
    report("waits", {"first_step": spread(starts), "recovery": spread(recoveries)})


if __name__ == "__main__":
    main()
