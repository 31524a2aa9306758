"""An aggregator's process. What it computes, or an owner's strategy does, cannot hold up the server."""

import os

from potluck.garbage import lasting_imports
from potluck.transport.worker import Parent

parent = Parent()  # first, so that a server which dies while torch loads leaves no orphan

with lasting_imports():
    import torch

    from coordinator.aggregation.aggregator import Aggregator

torch.set_num_threads(max(1, (os.cpu_count() or 1) // 2))  # the worker has the other half
parent.serve(Aggregator().handle)
