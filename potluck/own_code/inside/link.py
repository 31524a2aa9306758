"""The script's end of the pipe to its worker. Run by hand, a script has none."""

from __future__ import annotations

import contextlib
import os
import random
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from potluck.own_code.inside.tensors import Tensors
from potluck.sandbox.channel import Channel


@dataclass
class Link:
    channel: Channel
    rounds: int  # of the job
    process: int  # a DataLoader's workers are copies of this process, and must not use the pipe
    used: bool = False

    def ask(self, kind: str, sent: Tensors | None = None, **fields: Any) -> dict[str, Any]:
        with contextlib.suppress(EOFError, OSError):
            self.channel.send(kind, **fields)
            self.channel.stream(sent.outgoing() if sent else ())
            return self.channel.receive()[0]
        os._exit(0)  # the work is over, and nothing that the script catches may keep it going

    def load(self, tensors: Tensors, reply: dict[str, Any]) -> None:
        try:
            self.channel.fill(tensors.incoming(reply["tensors"]))
        except EOFError:
            os._exit(0)


current: Link | None = None


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)
