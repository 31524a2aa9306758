"""Runs the coordinator. On SIGUSR1 it reads a file that says at which call to die by SIGKILL.

python -m tests.dying FILE serve ...
"""

import importlib
import itertools
import json
import os
import signal
import sys
from pathlib import Path

from coordinator.__main__ import main


def arm(module, attribute, side, nth):
    name, method = attribute.split(".")
    owner = getattr(importlib.import_module(module), name)
    real, calls = getattr(owner, method), itertools.count(1)

    def fatal(*arguments):
        due = next(calls) == nth
        result = None if due and side == "before" else real(*arguments)
        if due:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, method, fatal)
    os.write(1, b"armed\n")


if __name__ == "__main__":
    point = Path(sys.argv.pop(1))
    signal.signal(signal.SIGUSR1, lambda *_: arm(*json.loads(point.read_text())))
    main()
