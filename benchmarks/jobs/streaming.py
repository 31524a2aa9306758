"""Time and memory to read a table, at 1, 10 and 100 times its size. The argument is a gzipped CSV."""

import gzip
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.rig.federation import AGENT
from benchmarks.rig.results import report


def main(path: Path) -> None:
    (header, rows), figures = gzip.decompress(path.read_bytes()).split(b"\n", 1), {}
    with tempfile.TemporaryDirectory() as folder:
        for times in (1, 10, 100):
            with (table := Path(folder) / "table.csv").open("wb") as file:
                file.writelines([header + b"\n", *[rows] * times])
            started, reader = (
                time.monotonic(),
                subprocess.Popen([*AGENT, "inspect", table], stdout=subprocess.DEVNULL),
            )
            _, status, usage = os.wait4(reader.pid, 0)
            assert status == 0
            seconds = round(time.monotonic() - started, 1)
            figures[f"{times}x"] = {
                "megabytes": table.stat().st_size // 10**6,
                "seconds": seconds,
                "peak_megabytes": usage.ru_maxrss // 1000,
            }
    report("streaming", figures)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
