"""Train one PyTorch model on many machines. docs/interfaces.md lists the public API."""

import importlib
from typing import TYPE_CHECKING, Any

from potluck.errors import PotluckError
from potluck.own_code.data_path import data_path

if TYPE_CHECKING:
    from potluck.client.training import train
    from potluck.inference import load
    from potluck.own_code.inside.lightning_callback import LightningCallback as LightningCallback
    from potluck.own_code.inside.rounds import rounds
    from potluck.own_code.inside.trainer_callback import TrainerCallback as TrainerCallback

__all__ = ["PotluckError", "__version__", "data_path", "load", "rounds", "train"]
__version__ = "0.1.0"
_HOMES = {
    "train": "potluck.client.training",
    "load": "potluck.inference",
    "rounds": "potluck.own_code.inside.rounds",
    "LightningCallback": "potluck.own_code.inside.lightning_callback",
    "TrainerCallback": "potluck.own_code.inside.trainer_callback",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """These load torch, which the commands must start without."""
        if name not in _HOMES:
            raise AttributeError(f"module 'potluck' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name]), name)
