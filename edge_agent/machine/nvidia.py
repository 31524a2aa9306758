"""What NVIDIA's driver says of its cards, and which build of torch suits them."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from edge_agent.machine.jetson import find_jetson

# From PyTorch's table of releases, and NVIDIA's of drivers. The builds with CUDA 12.6 end with torch 2.14.
OLDEST_CARD, OLDEST_FOR_13, NEWEST_FOR_12 = 5.0, 7.5, 9.0
DRIVER_FOR_12, DRIVER_FOR_13 = 528, 580
_PAGE = "with the line from pytorch.org/get-started"


class Card(NamedTuple):
    name: str
    driver: int
    capability: float | None  # an old driver does not tell

    def __str__(self) -> str:
        capability = f", compute capability {self.capability}" if self.capability else ""
        return f"{self.name} (driver {self.driver}{capability})"


def ask_driver(fields: str) -> list[list[str]]:
    """A row for each card, and none if there is no answer."""
    if tool := shutil.which("nvidia-smi"):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            query = [tool, f"--query-gpu={fields}", "--format=csv,noheader"]
            lines = subprocess.check_output(
                query, stderr=subprocess.DEVNULL, text=True, timeout=5
            ).splitlines()
            return [[cell.strip() for cell in line.split(",")] for line in lines if line.strip()]
    return []


def cards() -> list[Card]:
    found = []
    for row in ask_driver("name,driver_version,compute_cap") or ask_driver("name,driver_version"):
        with contextlib.suppress(ValueError, IndexError):  # "[N/A]"
            found.append(Card(row[0], int(row[1].partition(".")[0]), float(row[2]) if row[2:] else None))
    return found


def nvidia_is_present() -> bool:
    return bool(shutil.which("nvidia-smi") or find_jetson()) or Path("/dev/nvidia0").exists()


def cuda_for(capability: float, driver: int) -> int:
    """The major version that such a card is to run on."""
    return (
        13 if capability > NEWEST_FOR_12 or (capability >= OLDEST_FOR_13 and driver >= DRIVER_FOR_13) else 12
    )


def remedy(cuda: str | None) -> str:
    """For a GPU that torch cannot use. `cuda` is the version that torch was built with."""
    if find_jetson():
        return "Install NVIDIA's torch for this JetPack, and put this user in the groups video and render."
    if not (found := cards()):
        return "Install NVIDIA's driver, so that `nvidia-smi` lists the card, and restart the machine."
    card = min(found, key=lambda card: card.capability or 0)
    capability = card.capability or OLDEST_CARD
    if capability < OLDEST_CARD:
        return f"No torch that Potluck runs on supports {card}."
    major = cuda_for(capability, card.driver)
    steps = []
    if card.driver < (driver := DRIVER_FOR_13 if major == 13 else DRIVER_FOR_12):
        steps.append(f"driver {driver} or later")
    if not (cuda or "").startswith("13." if major == 13 else "12.6"):
        build = (
            "a build of torch for CUDA 13" if major == 13 else "torch 2.14 or earlier, built for CUDA 12.6"
        )
        steps.append(f"{build}, {_PAGE}")
    if steps:
        return f"For {card}, install {' and '.join(steps)}."
    return f"This torch suits {card}. Restart the machine, and check CUDA_VISIBLE_DEVICES."
