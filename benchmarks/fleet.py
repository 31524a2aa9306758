"""10,000 light devices on one coordinator: 100 a round, 10% churn, and a SIGKILL.

An argument sets another number of devices.
"""

import asyncio
import random
import sys
import time
from collections.abc import Callable

import psutil

from benchmarks.rig import fashion
from benchmarks.rig.memory import peak_megabytes
from benchmarks.rig.results import federation, report, spread
from benchmarks.rig.swarm import DATA, LightDevice, start_all, swarm

COHORT, CHURN, ROUNDS = 100, 0.1, 10
_PATIENCE = 300


async def wait_for(condition: Callable[[], bool]) -> None:
    async with asyncio.timeout(_PATIENCE):
        while not await asyncio.to_thread(condition):
            await asyncio.sleep(0.25)


async def main(count: int) -> None:
    settings = fashion.mlp_job(0, 1000, data=DATA, round={"min_devices": COHORT, "max_devices": COHORT})
    draw = random.Random(0)
    with federation() as running:

        async def after_round(number: int) -> None:
            await wait_for(lambda: bool(running.status(job, since=number)["rounds"]))

        started = time.monotonic()
        async with swarm(count, running.address, running.invite(uses=count), settings["model"]) as devices:
            enrolled, job = time.monotonic() - started, await asyncio.to_thread(running.submit, settings, 1)
            print(f"enrolled in {enrolled:.0f} s", flush=True)
            away: list[LightDevice] = []
            processes = {"coordinator": psutil.Process(running.server.popen.pid), "devices": psutil.Process()}
            before = {name: sum(process.cpu_times()[:2]) for name, process in processes.items()}
            with peak_megabytes(every=0.5, coordinator=running.server.popen.pid) as peaks:
                for number in range(1, 1 + ROUNDS):
                    # In each round a tenth leave, at work or not, and those that left before come back.
                    gone = set(away)
                    back, away = away, draw.sample([d for d in devices if d not in gone], int(CHURN * count))
                    await asyncio.gather(*(device.stop() for device in away))
                    await asyncio.gather(start_all(back), after_round(number))
                    print(f"round {number} after {time.monotonic() - started:.0f} s", flush=True)
                    await asyncio.to_thread(running.client.post, f"jobs/{job}/resume", rounds=1)
            used = {
                name: round((sum(p.cpu_times()[:2]) - before[name]) / ROUNDS, 1)
                for name, p in processes.items()
            }
            rounds = (await asyncio.to_thread(running.status, job))["rounds"][:ROUNDS]

            await asyncio.to_thread(running.server.kill)
            started = time.monotonic()
            for device in devices:
                device.welcomed.clear()
            await asyncio.to_thread(running.serve)
            await start_all(away)
            await wait_for(lambda: all(device.welcomed.is_set() for device in devices))
            returned = time.monotonic() - started
            await after_round(ROUNDS + 1)  # the one that was cut off
            figures = {
                "seconds_to_enrol": round(enrolled, 1),
                "round_seconds": spread([round_["seconds"] for round_ in rounds]),
                "round_devices": spread([round_["devices"] for round_ in rounds]),
                "cpu_seconds_for_a_round_and_its_churn": used,
                "peak_megabytes": peaks["coordinator"],
                "seconds_until_all_are_back": round(returned, 1),
                "seconds_until_that_round_is_committed_too": round(time.monotonic() - started, 1),
            }
    report(f"fleet_{count}", figures)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 10_000))
