"""Runs the coordinator, and kills it with SIGKILL at a chosen call.

python -m tests.dying MODULE CLASS.METHOD before|after N serve ...
"""

import importlib
import itertools
import os
import signal
import sys

from coordinator.__main__ import main

if __name__ == "__main__":
    module, attribute, side, nth = sys.argv[1:5]
    del sys.argv[1:5]
    name, method = attribute.split(".")
    owner = getattr(importlib.import_module(module), name)
    real, calls = getattr(owner, method), itertools.count(1)

    def fatal(*arguments):
        due = next(calls) == int(nth)
        result = None if due and side == "before" else real(*arguments)
        if due:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, method, fatal)
    main()
