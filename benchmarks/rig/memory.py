"""The most anonymous memory that a process and its descendants hold together, as sampled."""

import contextlib
import re
import threading
from collections.abc import Iterator
from pathlib import Path

import psutil


def _anonymous(pid: int, descendants: bool) -> int:
    try:
        family = psutil.Process(pid).children(recursive=True) if descendants else []
        statuses = [Path(f"/proc/{p.pid}/status") for p in family]
        texts = [path.read_text() for path in (*statuses, Path(f"/proc/{pid}/status"))]
    except (psutil.Error, OSError):  # one has just ended; the next sample counts
        return 0
    return 1024 * sum(int(size) for text in texts for size in re.findall(r"RssAnon:\s+(\d+)", text))


@contextlib.contextmanager
def peak_megabytes(*, descendants: bool = True, every: float = 0.02, **pids: int) -> Iterator[dict[str, int]]:
    peaks, done = dict.fromkeys(pids, 0), threading.Event()

    def sample() -> None:
        while not done.wait(every):
            for name, pid in pids.items():
                peaks[name] = max(peaks[name], round(_anonymous(pid, descendants) / 1e6))

    (thread := threading.Thread(target=sample)).start()
    try:
        yield peaks
    finally:
        done.set()
        thread.join()
