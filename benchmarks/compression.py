"""Bytes on the socket and final accuracy of `auto` against `none`, on Dirichlet(0.5) local data."""

import statistics
from typing import Any

from benchmarks.rig import fashion
from benchmarks.rig.federation import Federation
from benchmarks.rig.proxy import Proxy
from benchmarks.rig.results import federation, report

DEVICES, ROUNDS = 8, 20


def measure(running: Federation, proxy: Proxy, seed: int, codec: str) -> dict[str, Any]:
    tables = {"compression": {"codec": codec}, "round": {"min_devices": DEVICES, "quorum": 1.0}}
    job = running.submit(fashion.mlp_job(seed, ROUNDS, f"split{seed}", **tables), rounds=1)
    running.finish(job)  # the first round carries the snapshot
    before = dict(proxy.bytes)
    running.client.post(f"jobs/{job}/resume")
    rounds = running.finish(job, 1200)["rounds"]
    assert [round_["devices"] for round_ in rounds] == [DEVICES] * ROUNDS
    moved = {way: (proxy.bytes[way] - before[way]) / DEVICES / (ROUNDS - 1) for way in before}
    return {
        "seed": seed,
        "codec": codec,
        "accuracy": rounds[-1]["test_accuracy"],
        **{f"bytes_{way}_per_device_and_round": round(size) for way, size in moved.items()},
        **{f"times_fewer_{way}": round(4 * fashion.PARAMETERS / size, 1) for way, size in moved.items()},
    }


def main() -> None:
    with federation() as running, Proxy(running.address) as proxy:
        parts = {seed: fashion.split(running.folder, DEVICES, seed, alpha=0.5) for seed in fashion.SEEDS}
        for device in range(DEVICES):
            offers = [f"--data=split{seed}={paths[device]}" for seed, paths in parts.items()]
            running.join(f"agent-{device}", *offers, address=proxy.address)
        running.await_online(DEVICES)
        runs = [measure(running, proxy, seed, codec) for seed in fashion.SEEDS for codec in ("none", "auto")]
    means = {
        c: statistics.fmean(run["accuracy"] for run in runs if run["codec"] == c) for c in ("none", "auto")
    }
    report(
        "compression",
        {"runs": runs, "mean_accuracy": means, "points_lost": 100 * (means["none"] - means["auto"])},
    )


if __name__ == "__main__":
    main()
