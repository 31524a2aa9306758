"""How closely an agent keeps to its volunteer's limits: on traffic, and on a machine that is in use."""

import contextlib
import functools
import http.server
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import psutil

from benchmarks.rig.federation import Federation
from benchmarks.rig.process import until
from benchmarks.rig.proxy import Link, Proxy
from coordinator.first_job import SAMPLE

FAST_LINK = Link(200e6, 50e6, 0.05)
SECONDS = 8


def job(name: str, hidden: int, **tables: Any) -> dict[str, Any]:
    model = {"name": "mlp", "args": {"hidden": [hidden]}}
    return {"name": name, "rounds": 2, "model": model, "data": {"local": "x"}, **tables}


def rates(folder: Path, limit: int) -> None:
    """At a TCP proxy, over the middle of one update and one delta, each of which takes some 8 s."""
    with Federation(folder) as fleet, Proxy(fleet.serve().address, FAST_LINK) as link:
        limits = "--max-upload", f"{limit / 1000}kB", "--max-download", f"{limit / 1000}kB"
        fleet.join("guest", "--data", f"x={SAMPLE / 'test.npz'}", *limits, address=link.address)
        size = SECONDS * limit
        started = fleet.submit(job("rates", size // (4 * 795), compression={"codec": "none"}))
        for direction in ("up", "down"):
            base, marks = link.bytes[direction], []
            for share in (0.1, 0.9):
                until(functools.partial(passed, link, direction, base + share * size), pause=0.005)
                marks.append((time.monotonic(), link.bytes[direction]))
            rate = (marks[1][1] - marks[0][1]) / (marks[1][0] - marks[0][0])
            print(f"limit {limit:,} B/s, {direction}: {rate / limit:.3f} of it", flush=True)
        assert fleet.finish(started)["state"] == "finished"
        moved, counted = sum(link.bytes.values()), fleet.agent_status("guest")["traffic"]
        print(f"  counted {(counted['up'] + counted['down']) / moved:.3f} of the bytes")
        print(f"  connections: {fleet.devices()['guest']['connections']}")


def passed(link: Proxy, direction: str, size: float) -> bool:
    return link.bytes[direction] >= size


def data_at_a_url(folder: Path, limit: int) -> None:
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=SAMPLE)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as origin, Federation(folder) as fleet:
        threading.Thread(target=origin.serve_forever, daemon=True).start()
        fleet.serve().join("guest", "--max-download", f"{limit / 1000}kB").expect("online at")
        offer = f"x=http://127.0.0.1:{origin.server_port}/train.npz"
        size, file = (SAMPLE / "train.npz").stat().st_size, folder / "guest/cache/fetched"
        fleet.start(sys.executable, "-m", "edge_agent", "offer", offer, "--home", folder / "guest")
        began = until(lambda: any(file.glob("*")) and time.monotonic())
        ended = until(lambda: any(file.glob("*/train.npz")) and time.monotonic())
        print(f"limit {limit:,} B/s, from a URL: {size / (ended - began) / limit:.3f} of it")


def yielding(folder: Path) -> None:
    with Federation(folder) as fleet:
        agent = fleet.serve().join(
            "guest", "--data", f"x={SAMPLE / 'train.npz'}", "--threads", os.cpu_count()
        )
        fleet.submit(job("busy", 2000, rounds=100, train={"local_seconds": 600}))
        agent.expect("online at")
        for _ in range(3):
            fleet.agent_cli("guest", "set", "--when-idle")
            seen = len(agent.output)
            time.sleep(15)
            assert "in use" not in agent.output[seen:] and psutil.Process(agent.popen.pid).children()
            with contextlib.ExitStack() as stack:
                began = time.monotonic()
                stack.enter_context(other := subprocess.Popen([sys.executable, "-c", "while True: pass"]))
                stack.callback(other.kill)
                until(lambda: not psutil.Process(agent.popen.pid).children(), pause=0.05)
                print(f"the worker had ended {time.monotonic() - began:.1f} s after other work began")
            fleet.agent_cli("guest", "set", "--not-when-idle")


def main() -> None:
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as scratch:
        for limit in (50_000, 1_000_000, 5_000_000):
            rates(Path(tempfile.mkdtemp(dir=scratch)), limit)
        data_at_a_url(Path(tempfile.mkdtemp(dir=scratch)), 300_000)
        yielding(Path(tempfile.mkdtemp(dir=scratch)))


if __name__ == "__main__":
    main()
