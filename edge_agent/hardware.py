"""What this device tells the coordinator about itself."""

from __future__ import annotations

import platform
from pathlib import Path
from typing import Mapping, Sequence

import psutil

from potluck import __version__
from potluck.data.sources import locate, read_dataset
from potluck.errors import PotluckError
from protos.v1.device_pb2 import Hardware, Offer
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


def describe_offers(data: Mapping[str, str]) -> list[Offer]:
    offers = []
    for name, source in data.items():
        try:
            samples = read_dataset(locate(source, Path())[0])
        except PotluckError as error:
            raise PotluckError(
                f"--data {name}: {error} This option is saved; `--data none` withdraws it."
            ) from None
        offers.append(Offer(name=name, samples=len(samples), shape=samples.shape, classes=samples.classes))
    return offers
