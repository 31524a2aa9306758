"""How long each page takes with 10,000 devices and 1,000 rounds, and what the public page costs a round."""

import concurrent.futures
import itertools
import statistics
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import httpx
from playwright.sync_api import Browser

from benchmarks.rig.browser import browser_page
from benchmarks.rig.federation import Federation
from benchmarks.rig.history import write_history
from benchmarks.rig.results import federation, report, spread
from coordinator.first_job import SAMPLE
from potluck.coordinator_home import CoordinatorHome

# The last thing that each page draws.
_PAGES = {
    "job": ("", ".stVegaLiteChart >> nth=2 >> svg.marks, canvas.marks"),
    "fleet": ("fleet?period=all", ".stVegaLiteChart >> nth=3 >> svg.marks, canvas.marks"),
    "device": (f"device?id={0:016x}&period=all", "text=Lasted"),
    "compare": ("compare", "text=Traffic"),
    "contributors": ("contributors", "text=Share"),
}
_VIEWERS, _RELOAD_SECONDS, _ROUNDS = 50, 1.0, 60


def _visits(browser: Browser, url: str, last: str) -> dict[str, Any]:
    """The first has nothing in the browser's cache."""
    page, seconds = browser.new_page(viewport={"width": 1400, "height": 1000}), []
    for _ in range(6):
        started = time.monotonic()
        page.goto(url)
        page.locator(last).first.wait_for()
        seconds.append(time.monotonic() - started)
        page.goto("about:blank")
    page.close()
    return {"first": round(seconds[0], 2), "later": spread(seconds[1:])}


def pages() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, Federation(Path(folder)) as running, browser_page() as page:
        write_history(CoordinatorHome(running.home), [f"device-{n}" for n in range(10_000)], 1000, 100, 10)
        url, public, browser = running.dashboard(), running.dashboard("--public"), page.context.browser
        assert browser
        figures = {name: _visits(browser, f"{url}/{path}", last) for name, (path, last) in _PAGES.items()}
        return {**figures, "public": _visits(browser, public, "text=Share")}


def _round_seconds(running: Federation) -> float:
    data = {"train": str(SAMPLE / "train.npz"), "test": str(SAMPLE / "test.npz")}
    job = {
        "rounds": _ROUNDS,
        "model": {"name": "mlp"},
        "data": data,
        "round": {"min_devices": 2, "quorum": 1.0},
    }
    rounds = running.finish(running.submit(job), patience=600)["rounds"]
    return float((rounds[-1]["committed_at"] - rounds[0]["committed_at"]) / (len(rounds) - 1))


def _view(url: str, offset: float, stop: threading.Event) -> int:
    with httpx.Client(trust_env=False, verify=False) as client:
        for loads in itertools.count():
            if stop.wait(_RELOAD_SECONDS if loads else offset):
                break
            assert "Credit" in client.get(url).text
    return loads


def viewers() -> dict[str, Any]:
    """Both agents keep both cores busy, and the viewers run on them too."""
    alone, watched, loads = [], [], 0
    with federation() as running, concurrent.futures.ThreadPoolExecutor(_VIEWERS) as pool:
        for name in "ab":
            running.join(name)
        _round_seconds(running)
        url = running.dashboard("--public")
        for _ in range(5):
            alone.append(_round_seconds(running))
            stop = threading.Event()
            crowd = [pool.submit(_view, url, n * _RELOAD_SECONDS / _VIEWERS, stop) for n in range(_VIEWERS)]
            try:
                watched.append(_round_seconds(running))
            finally:
                stop.set()
            loads += sum(viewer.result() for viewer in crowd)
    slower = statistics.median(watched) / statistics.median(alone) - 1
    return {"alone": spread(alone), "watched": spread(watched), "loads": loads, "slower": round(slower, 3)}


def main() -> None:
    report("dashboard", {"pages": pages(), "viewers": viewers()})


if __name__ == "__main__":
    main()
