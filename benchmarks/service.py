"""Runs examples/train_over_http.py on two agents, and sends the same data while another job runs."""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import httpx

from benchmarks.rig import fashion
from benchmarks.rig.federation import Federation
from benchmarks.rig.memory import peak_megabytes
from benchmarks.rig.process import until
from benchmarks.rig.results import federation, report

_EXAMPLE = Path(__file__).parent.parent / "examples" / "train_over_http.py"


def example(running: Federation) -> dict[str, Any]:
    started = time.monotonic()
    client = running.start(
        sys.executable, _EXAMPLE, running.client.url, running.home / "identity/owner.token"
    )
    assert client.popen.wait(1800) == 0, client.output
    return {
        "accuracy": float(client.expect(r"accuracy: (\S+)")[1]),
        "seconds": round(time.monotonic() - started),
    }


def beside_a_job(running: Federation) -> dict[str, Any]:
    data = fashion.load(fashion.TRAIN)
    body = json.dumps({"data": (data.x.reshape(-1, 784) / 255).tolist(), "labels": data.y.tolist()}).encode()
    job = running.submit(fashion.mlp_job(0, rounds=10_000, train={"local_steps": 50}))
    until(lambda: running.brief_status(job)["rounds_done"] >= 20)
    token = (running.home / "identity/owner.token").read_text().strip()
    first, started = running.brief_status(job)["rounds_done"], time.monotonic()
    with peak_megabytes(coordinator=running.server.popen.pid) as peaks:
        headers = {"Authorization": f"Bearer {token}"}
        parts = (body[start : start + 2**20] for start in range(0, len(body), 2**20))
        httpx.post(
            f"{running.client.url}/train", content=parts, headers=headers, timeout=600, trust_env=False
        ).raise_for_status()
    seconds = [round_["seconds"] for round_ in running.status(job)["rounds"]]
    return {
        "body_mb": round(len(body) / 1e6),
        "seconds": round(time.monotonic() - started, 1),
        "peak_mb": peaks["coordinator"],
        "median_round_before": round(statistics.median(seconds[5:first]), 2),
        "median_round_during": round(statistics.median(seconds[first:]), 2),
        "longest_round_during": round(max(seconds[first:]), 2),
    }


def main() -> None:
    with federation() as running:
        for name in "ab":
            running.join(name)
        running.await_online(2)
        report(
            "service", {"example": [example(running) for _ in fashion.SEEDS], "lists": beside_a_job(running)}
        )


if __name__ == "__main__":
    main()
