"""What a Jetson says about itself. It has no NVML, so this reads files."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path
from typing import NamedTuple

OLDEST_L4T = (35, 2)  # JetPack 5.1
_JETPACKS = {32: "4", 34: "5", 35: "5", 36: "6", 38: "7", 39: "7"}
_LEFT_FOR_THE_SYSTEM = 1_000_000_000


class Jetson(NamedTuple):
    board: str
    l4t: tuple[int, ...]  # empty if unknown
    power_mode: str

    @property
    def jetpack(self) -> str:
        if not self.l4t:
            return ""
        l4t = f"L4T {'.'.join(map(str, self.l4t))}"
        return f"JetPack {_JETPACKS[self.l4t[0]]} ({l4t})" if self.l4t[0] in _JETPACKS else l4t

    @property
    def too_old(self) -> bool:
        return () < self.l4t < OLDEST_L4T

    def __str__(self) -> str:
        mode = self.power_mode and f"power mode {self.power_mode}"
        return ", ".join(filter(None, [self.board, self.jetpack, mode]))


def gpu_share(memory: int) -> int:
    """The GPU takes main memory. With no limit, the system would freeze before torch said that it is full."""
    return memory - min(_LEFT_FOR_THE_SYSTEM, memory // 8)


def find_jetson(root: Path = Path("/")) -> Jetson | None:
    def read(name: str) -> str:
        for folder in (root / "host", root):  # a container sees only those that are mounted in /host
            with contextlib.suppress(OSError):
                return (folder / name).read_text("utf-8", "replace")
        return ""

    board = read("sys/firmware/devicetree/base/model").strip("\0 \n")
    release = re.search(r"R(\d+) \(release\), REVISION: (\d+(?:\.\d+)*)", read("etc/nv_tegra_release"))
    if not (release or "jetson" in board.lower()):
        return None
    l4t = tuple(map(int, [release[1], *release[2].split(".")])) if release else ()
    mode = ""
    if status := re.search(r"pmode:(\d+)", read("var/lib/nvpmodel/status")):
        names = re.findall(r"(?m)^<\s*POWER_MODEL\s+ID=(\d+)\s+NAME=([^\s>]+)", read("etc/nvpmodel.conf"))
        mode = {int(number): name for number, name in names}.get(int(status[1]), str(int(status[1])))
    return Jetson(board or "Jetson", l4t, mode)
