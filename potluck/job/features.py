"""What a job needs of a device beyond Potluck itself, and what a device has, in the same words."""

from __future__ import annotations

import importlib.util
import re
import sys
from typing import Collection

from potluck.extras import how_to_get
from potluck.job.model_names import is_within

PARTITION = "partition-id:"  # before the one that a volunteer has chosen, so that no other device gets it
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
    "torchvision": f"without torchvision (there, {how_to_get('vision')})",
    "hf": f"without transformers and peft (there, {how_to_get('hf')})",
    "privacy": f"without Opacus and dp-accounting (there, {how_to_get('privacy')})",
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
