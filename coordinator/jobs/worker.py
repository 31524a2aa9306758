"""The coordinator's worker process. Models are built and run here, never in the server."""

import os

from potluck.allocator import give_back_freed_memory
from potluck.garbage import lasting_imports
from potluck.transport.worker import Parent

if __name__ == "__main__":
    parent = Parent()  # first, so that a server which dies while torch loads leaves no orphan

    with lasting_imports():
        import torch

        from coordinator.jobs.requests import Requests

    torch.set_num_threads(max(1, (os.cpu_count() or 1) // 2))
    parent.serve(Requests().handle, give_back_freed_memory)
