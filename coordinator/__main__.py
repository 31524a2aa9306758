"""The `coordinator` command. This file alone also loads on the agent's older Pythons."""

import os
import sys

from potluck.garbage import lasting_imports


def main() -> None:
    if sys.version_info < (3, 11):
        sys.exit("error: the coordinator needs Python 3.11 or newer. This Python can run `edge-agent` only.")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    with lasting_imports():
        from coordinator.cli import app
        from potluck.terminal import run

    run(app)


if __name__ == "__main__":
    main()
