"""Where a job's model comes from, and what follows from that. `building` has the part that needs torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Collection

from potluck.errors import PotluckError
from potluck.hub import Pretrained, Repository
from potluck.job.model_names import RESNETS, VGGS, check_allowed
from potluck.job.spec import ModelSpec


@dataclass(frozen=True)
class ModelSource:
    spec: ModelSpec

    @property
    def is_own(self) -> bool:
        """It is an owner's code, which may have its own loss, and does not say what it takes."""
        return self.spec.kind in ("torchscript", "python")

    @property
    def is_script(self) -> bool:
        return self.spec.kind == "torchscript"

    @property
    def from_hub(self) -> bool:
        return self.spec.kind == "hf"

    @property
    def needs_colour(self) -> bool:
        return self.spec.kind in ("torchvision", "hf")

    @property
    def repository(self) -> Repository | None:
        """That its first weights and its preparation come from."""
        if self.from_hub:
            return Repository.of(f"{self.spec.name}@{self.spec.args.get('revision', 'main')}")
        return Repository.of(self.spec.hub_weights) if self.spec.hub_weights else None

    @property
    def features(self) -> frozenset[str]:
        """What a device must have."""
        kind, name = self.spec.kind, (self.spec.name or "").partition(":")[2]
        own = {
            "python": f"code:{name.partition(':')[0]}",
            "torchscript": "torchscript",
            "torchvision": None if name in RESNETS + VGGS else "torchvision",
        }.get(kind)
        return frozenset(filter(None, [own, self.repository and "hf"]))

    def pretrained(self) -> Pretrained | None:
        return Pretrained.fetch(self.repository) if self.repository else None

    def pinned(self, pretrained: Pretrained | None) -> ModelSpec:
        """Held to one commit, so that all devices start from the same weights."""
        if self.from_hub and self.spec.hub_weights:
            raise PotluckError('an "hf:" model brings its own weights. Name the other model in [model] name.')
        if self.is_script and self.spec.hub_weights:
            raise PotluckError("TorchScript runs with no network. Give its weights as a file.")
        if not pretrained:
            return self.spec
        if not self.from_hub:
            return self.spec.model_copy(update={"weights": str(pretrained.repository)})
        architecture = pretrained.config.get("architecture")
        if "pretrained_cfg" in pretrained.config and architecture in RESNETS + VGGS:
            # timm needs torchvision, which is hard to install on a Jetson. These have the same tensors.
            args = {key: value for key, value in self.spec.args.items() if key != "revision"}
            changes = {
                "name": f"torchvision:{architecture}",
                "weights": str(pretrained.repository),
                "args": args,
            }
            return self.spec.model_copy(update=changes)
        return self.spec.model_copy(
            update={"args": {**self.spec.args, "revision": pretrained.repository.revision}}
        )

    def check_allowed(self, packages: Collection[str], how: str) -> None:
        if self.spec.kind == "python":
            check_allowed(self.spec.name or "", packages, how)
