"""`potluck.data_path`."""

from __future__ import annotations

import os
from pathlib import Path

VARIABLE = "_POTLUCK_DATA_PATH"


def data_path(by_hand: str | os.PathLike[str]) -> Path:
    """The job's data on this device, read-only. When the script is run by hand, it is the argument."""
    return Path(os.environ.get(VARIABLE) or by_hand)
