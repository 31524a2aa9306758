"""What a job needs of a device beyond Potluck itself, and what a device has, in the same words."""

from __future__ import annotations

import importlib.util
import re
import sys
from typing import Collection

from potluck.job.model_names import is_within

PARTITION = "partition-id:"  # before the one that a volunteer has chosen, so that no other device gets it
AGENT_EXTRAS = ("hf", "privacy", "s3", "vision")  # those of pyproject.toml that an agent can use
_LIBRARIES = {
    "torchvision": ("torchvision",),
    "hf": ("transformers", "peft"),
    "privacy": ("opacus", "dp_accounting"),
}
_LACKS = {
    "owner-code": "not started with `--allow-owner-code`",
    "owner-code-sandbox": "without a sandbox for scripts, and not started with `--allow-unsandboxed-code`",
    "owner-code-network": "not started with `--allow-unsandboxed-code`, which [code] network needs",
    "python-for-flower": "on a Python older than 3.11, which is too old for Flower",
    "torchscript": "without a sandbox for TorchScript (see `edge-agent doctor` there)",
    "torchvision": "without torchvision (pip install 'potluck-train[vision]' there)",
    "hf": "without transformers and peft (pip install 'potluck-train[hf]' there)",
    "privacy": "without Opacus and dp-accounting (pip install 'potluck-train[privacy]' there)",
}


def installed_features() -> list[str]:
    found = [name for name, needs in _LIBRARIES.items() if all(map(importlib.util.find_spec, needs))]
    return found + ["python-for-flower"] * (sys.version_info >= (3, 11))


def lack(needed: Collection[str], present: Collection[str]) -> str | None:
    """How a device with the features `present` falls short, in words that follow "it is"."""
    for feature in sorted(set(needed).difference(present)) if needed else ():
        if feature in _LACKS:
            return _LACKS[feature]
        module = feature.partition(":")[2]
        if not is_within(module, (other[5:] for other in present if other.startswith("code:"))):
            return f"not started with `--allow-code {module.partition('.')[0]}`"
    return None


def partition_in(features: Collection[str]) -> int | None:
    found = (re.fullmatch(PARTITION + "([0-9]{1,9})", feature) for feature in features)
    return next((int(match[1]) for match in found if match), None)
