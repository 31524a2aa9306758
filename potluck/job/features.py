"""What a job needs of a device, and what a device can do, in the same words."""

from __future__ import annotations

from typing import Collection

from potluck.job.model_names import BUILT_IN, feature_of, is_within
from potluck.job.spec import JobSpec

# The only codecs that either side may use in a job, whatever its policy.
_CODECS = tuple(f"codec:{name}" for name in ("none", "int8", "lowrank", "topk"))
FEATURES = ("recipe:1", *(f"model:{name}" for name in BUILT_IN), "model:resnet-vgg", *_CODECS)
_LACKS = {
    "model:torchscript": "without a sandbox for TorchScript (see `edge-agent doctor` there)",
    "model:torchvision": "without torchvision (pip install 'potluck-train[vision]' there)",
    "model:hf": "without transformers and peft (pip install 'potluck-train[hf]' there)",
}


def features_for(spec: JobSpec) -> frozenset[str]:
    return frozenset({"recipe:1", feature_of(spec.model.name), *_CODECS})


def lack(needed: Collection[str], present: Collection[str]) -> str | None:
    """How a device with the features `present` falls short, in words that follow "it is"."""
    for feature in sorted(set(needed).difference(present)):
        kind, _, module = feature.partition(":")
        if kind != "code":
            return _LACKS.get(feature, f"in need of an upgrade for {feature}")
        if not is_within(module, (other[5:] for other in present if other.startswith("code:"))):
            return f"not started with `--allow-code {module.partition('.')[0]}`"
    return None
