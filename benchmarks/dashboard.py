"""How long each page takes with 1,000 devices, 5,000 rounds and 500,000 assignments."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from streamlit.testing.v1 import AppTest

from benchmarks.rig.browser import browser_page
from benchmarks.rig.federation import COORDINATOR, Federation
from benchmarks.rig.history import write_history
from benchmarks.rig.results import report
from potluck.coordinator_home import DASHBOARD_HOME, CoordinatorHome

# The last thing that each page draws.
_PAGES = {
    "job": ("", ".stVegaLiteChart >> nth=2 >> svg.marks, canvas.marks"),
    "fleet": ("fleet?period=all", ".stVegaLiteChart >> nth=3 >> svg.marks, canvas.marks"),
    "device": (f"device?id={0:016x}&period=all", "text=Why it ended"),
    "compare": ("compare", "text=Best round"),
    "contributors": ("contributors", "text=Share"),
}


def timed(work: Callable[[], object]) -> dict[str, float]:
    work()  # imports, and the browser's cache of scripts
    seconds = []
    for _ in range(5):
        started = time.monotonic()
        work()
        seconds.append(time.monotonic() - started)
    return {"median": round(statistics.median(seconds), 2), "longest": round(max(seconds), 2)}


def main() -> None:
    figures = {}
    with tempfile.TemporaryDirectory() as folder, Federation(Path(folder)) as running, browser_page() as page:
        write_history(CoordinatorHome(running.home), [f"device-{n}" for n in range(1000)], 5000, 100, 50)
        os.environ[DASHBOARD_HOME] = str(running.home)
        url = running.start(
            *COORDINATOR, "dashboard", "--port", 0, "--no-browser", "--home", running.home
        ).expect(r"http://\S+")[0]
        for name, (path, last) in _PAGES.items():
            app = AppTest.from_string(f"from dashboard.views.{name} import page; page()", default_timeout=60)
            app.query_params.update(id=f"{0:016x}", period="all")
            figures[name] = {"script": timed(app.run)}
            assert not app.exception

            def visit(path: str = path, last: str = last) -> None:
                page.goto(f"{url}/{path}")
                page.locator(last).first.wait_for()

            figures[name]["browser"] = timed(visit)
            page.goto("about:blank")
    report("dashboard", figures)


if __name__ == "__main__":
    main()
