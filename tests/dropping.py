"""Runs the agent. It dies in place of answering the step of a secure sum that a file names, once.

python -m tests.dropping FILE join ...
"""

import os
import sys
from pathlib import Path

from edge_agent.__main__ import main
from edge_agent.work.sums import Sums

if __name__ == "__main__":
    order, send = Path(sys.argv.pop(1)), Sums._send

    async def fatal(self, question, answer):
        if order.exists() and order.read_text() == question.WhichOneof("step"):
            order.unlink()
            os._exit(9)
        await send(self, question, answer)

    Sums._send = fatal
    main()
