"""What this device tells the coordinator about itself."""

from __future__ import annotations

import platform
from typing import Sequence

import psutil

from potluck import __version__
from protos.v1.device_pb2 import Hardware
from protos.v1.worker_pb2 import Probed


def usable_cores() -> int:
    cores = psutil.cpu_count(logical=False) or 1
    affinity = getattr(psutil.Process(), "cpu_affinity", None)  # macOS has none
    return min(cores, len(affinity())) if affinity else cores


def describe_hardware(probes: Sequence[Probed]) -> Hardware:
    return Hardware(
        system=platform.system(),
        machine=platform.machine(),
        cores=usable_cores(),
        memory=psutil.virtual_memory().total,
        python=platform.python_version(),
        torch=probes[0].torch,
        agent=__version__,
        accelerators=[probe.chosen for probe in probes],
    )
