"""This machine: whether it can do what was asked, and what it tells the coordinator about itself."""

from __future__ import annotations

import logging
import os
import platform
from pathlib import Path
from typing import Sequence

import psutil

from edge_agent.machine.jetson import find_jetson
from potluck import __version__
from potluck.errors import PotluckError
from potluck.sandbox.kinds import gpu_nodes
from protos.v1.device_pb2 import Hardware
from protos.v1.worker_pb2 import Probed

log = logging.getLogger(__name__)


def check_machine(accelerators: Sequence[str], root: Path = Path("/")) -> None:
    """Ahead of any worker, since a Jetson's torch cannot even be imported without the GPU's libraries."""
    jetson, needs_cuda = find_jetson(root), any(name.startswith("cuda") for name in accelerators)
    if jetson and jetson.too_old:
        problem = f"{jetson.jetpack} is too old for this GPU to train: Potluck needs JetPack 5.1 or later"
        if needs_cuda:
            raise PotluckError(f"{problem}. Upgrade the board, if it is a Xavier or an Orin.")
        log.warning("%s", problem)
    marks = root / ".dockerenv", root / "run/.containerenv"
    contained = any(mark.exists() for mark in marks) or "KUBERNETES_SERVICE_HOST" in os.environ
    if needs_cuda and contained and not gpu_nodes(root):
        remedy = "--runtime nvidia" if jetson or platform.machine() == "aarch64" else "--gpus all"
        raise PotluckError(
            f"cannot train on {','.join(accelerators)}: this container was started without the NVIDIA "
            f"runtime. Add `{remedy}` to `docker run`, or give the pod a GPU, or use --accelerator cpu."
        )


def usable_cores() -> int:
    cores = psutil.cpu_count(logical=False) or 1
    affinity = getattr(psutil.Process(), "cpu_affinity", None)  # macOS has none
    return min(cores, len(affinity())) if affinity else cores


def describe_hardware(probes: Sequence[Probed]) -> Hardware:
    jetson = find_jetson()
    return Hardware(
        system=platform.system(),
        machine=platform.machine(),
        cores=usable_cores(),
        memory=psutil.virtual_memory().total,
        python=platform.python_version(),
        torch=probes[0].torch,
        agent=__version__,
        accelerators=[probe.chosen for probe in probes],
        board=jetson.board if jetson else None,
        jetpack=jetson.jetpack if jetson else None,
        power_mode=jetson.power_mode if jetson else None,
        shared_memory=jetson is not None,
    )
