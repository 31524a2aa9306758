"""Sets this process up to run a model."""

from __future__ import annotations

import torch

from edge_agent.worker.accelerator import choose_accelerator
from potluck.allocator import keep_freed_memory
from potluck.terminal import warn
from protos.v1.worker_pb2 import Probe


def choose_device(accelerator: str, threads: int | None) -> torch.device:
    keep_freed_memory()
    if threads:
        torch.set_num_threads(threads)
    if accelerator == "cpu":
        return torch.device("cpu")
    probed = choose_accelerator(Probe(accelerator=accelerator))
    if probed.notice:
        warn(probed.notice)
    # cuDNN would otherwise round to 10 bits, and answers would differ from those of `predict`.
    torch.backends.cudnn.allow_tf32 = False
    return torch.device(probed.chosen.id)
