"""Ants and bees with pretrained models. The argument is a folder with train/, and val/ to test on."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import transformers
from PIL import Image, ImageOps

from benchmarks.jobs import central
from benchmarks.jobs.federated import federated
from benchmarks.rig.results import report
from potluck.hub import Pretrained, Repository
from potluck.models.vision import build_vision_model

MODELS = ("microsoft/resnet-50", "facebook/dinov2-small", "timm/resnet18.a1_in1k", "timm/resnet18.tv_in1k")


def features(name: str, files: list[Path]) -> torch.Tensor:
    """What the last layer sees of each photo. Only that layer is trained."""
    pretrained = Pretrained.fetch(Repository.of(f"hf:{name}"))
    model: Any
    if name.startswith("timm/"):
        model = build_vision_model("resnet18", {}, 1000)
        model.load_state_dict(
            safetensors.torch.load_file(pretrained.repository.folder(True) / "model.safetensors")
        )
        model.fc = torch.nn.Identity()
    else:
        model = transformers.AutoModelForImageClassification.from_pretrained(name)
        model.classifier = torch.nn.Identity()
    sizing: Any = pretrained.images
    margin = (sizing["resize"][0] - sizing["crop"][0]) // 2
    photos = [
        ImageOps.crop(ImageOps.fit(Image.open(file).convert("RGB"), sizing["resize"]), margin)
        for file in files
    ]
    x = (
        (torch.tensor(np.array(photos)) / 255 - torch.tensor(sizing["mean"])) / torch.tensor(sizing["std"])
    ).permute(0, 3, 1, 2)

    def forward(batch: torch.Tensor) -> Any:
        output = model.eval()(batch)
        return getattr(output, "logits", output).flatten(1)

    with torch.no_grad():
        return torch.cat([*map(forward, x.split(16))])


def compare(name: str, folder: Path) -> dict[str, Any]:
    train, test = (sorted((folder / split).glob("*/*")) for split in ("train", "val"))
    ours, settings, figures = federated("photos", folder / "train", model={"name": f"hf:{name}"})
    figures["accuracy"] = np.mean(
        [one["label"] == file.parent.name for one, file in zip(ours.predict(test), test, strict=True)]
    )
    x = features(name, [*train, *test])
    y = torch.tensor([file.parent.name == "bees" for file in (*train, *test)]).long()
    torch.manual_seed(0)
    head, (rest, held) = torch.nn.Linear(x.size(1), 2), central.split(len(train))

    def loss(rows: central.Rows) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(head(x[rows]), y[rows])

    if (chosen := settings["train"])["optimizer"] == "nlms":
        chosen.update(optimizer="sgd", lr=chosen["lr"] / (1 + float(x[rest].square().sum(1).mean())))
    central.fit(head, loss, lambda: -float(loss(held)), rest, settings)
    return {"federated": figures, "central": float((head(x).argmax(1) == y)[len(train) :].float().mean())}


if __name__ == "__main__":
    report("photos", {name: compare(name, Path(sys.argv[1])) for name in sys.argv[2:] or MODELS})
