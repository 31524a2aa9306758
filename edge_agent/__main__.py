"""The `edge-agent` command."""

import os
import warnings

from potluck.garbage import lasting_imports


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # gRPC reads this when it is imported
    warnings.filterwarnings("ignore", "Python 3.8 is no longer supported")  # a Jetson has no other
    with lasting_imports():
        from edge_agent.cli.commands import app
        from potluck.terminal import run

    run(app)


if __name__ == "__main__":
    main()
