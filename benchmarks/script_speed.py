"""The plain example's speed in a job of one agent, from commit to commit, against the same script alone."""

import itertools
import statistics
import sys
import time

from benchmarks.jobs.federated import EXAMPLES
from benchmarks.rig import fashion
from benchmarks.rig.results import federation, report, spread

ROUNDS = 4


def main() -> None:
    script = EXAMPLES / "own-loop" / "train.py"
    with federation() as running:
        (data,) = fashion.split(running.folder, 1, 0, None)
        alone, ends = running.start(sys.executable, script, data, variables={"OMP_NUM_THREADS": "1"}), []
        running.join("agent", "--allow-owner-code", f"--data=own={data}")
        for number in range(1, 2 + ROUNDS):
            alone.expect(f"round {number} of")
            ends.append(time.time())
        alone.kill()
        job = running.submit({"rounds": 1 + ROUNDS, "code": {"run": str(script)}, "data": {"local": "own"}})
        running.finish(job, 600)
        commits = [running.assignments(job, number)[0]["ended_at"] for number in range(1, 2 + ROUNDS)]
    by_hand, in_a_job = ([b - a for a, b in itertools.pairwise(times)] for times in (ends, commits))
    speed = round(statistics.median(by_hand) / statistics.median(in_a_job), 3)
    report("script_speed", {"alone": spread(by_hand), "in_a_job": spread(in_a_job), "speed": speed})


if __name__ == "__main__":
    main()
