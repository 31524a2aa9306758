"""Finds blood cells with torchvision's Faster R-CNN. The data is the folder BCCD of Shenggan/BCCD_Dataset."""

import sys
from pathlib import Path
from xml.etree import ElementTree

import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, Subset
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import MultiScaleRoIAlign, box_iou
from torchvision.transforms.functional import to_tensor

import potluck

CELLS = ["RBC", "WBC", "Platelets"]


class Smears(Dataset):
    def __init__(self, folder, split):
        self.folder, self.names = folder, (folder / "ImageSets" / "Main" / f"{split}.txt").read_text().split()

    def __len__(self):
        return len(self.names)

    def __getitem__(self, place):
        cells = ElementTree.parse(self.folder / "Annotations" / f"{self.names[place]}.xml").findall("object")
        edges = [[float(c.findtext(f"bndbox/{e}")) for e in ("xmin", "ymin", "xmax", "ymax")] for c in cells]
        boxes, labels = (
            torch.tensor(edges) / 4,
            torch.tensor([1 + CELLS.index(c.findtext("name")) for c in cells]),
        )
        real = (boxes[:, 2:] > boxes[:, :2]).all(1)
        with Image.open(self.folder / "JPEGImages" / f"{self.names[place]}.jpg") as image:
            return to_tensor(image.reduce(4)), {"boxes": boxes[real], "labels": labels[real]}


def detector():
    """Small enough for a CPU."""
    layers = []
    for inputs, outputs, stride in ((3, 16, 2), (16, 32, 2), (32, 48, 2), (48, 48, 1)):
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.GroupNorm(4, outputs), nn.ReLU()]
    backbone = nn.Sequential(*layers)
    backbone.out_channels = 48
    return FasterRCNN(
        backbone,
        min_size=120,
        max_size=160,
        rpn_anchor_generator=AnchorGenerator(((10, 26, 48),), ((1.0,),)),
        rpn_pre_nms_top_n_train=300,
        rpn_post_nms_top_n_test=100,
        box_batch_size_per_image=64,
        box_roi_pool=MultiScaleRoIAlign(["0"], 4, 1),
        box_head=TwoMLPHead(48 * 16, 128),
        box_predictor=FastRCNNPredictor(128, 1 + len(CELLS)),
    )


def as_lists(batch):
    return tuple(zip(*batch, strict=True))


def train_one_epoch(model, data, optimizer):
    total = 0.0
    for images, targets in DataLoader(data, 2, shuffle=True, num_workers=2, collate_fn=as_lists):
        optimizer.zero_grad()
        loss = sum(model.train()(images, targets).values())
        loss.backward()
        optimizer.step()
        total += loss.item() * len(images)
    return total / len(data)


@torch.no_grad()
def mean_average_precision(model, data):
    """At an overlap of 0.5, as in PASCAL VOC."""
    hits, present = [], torch.zeros(1 + len(CELLS))
    for image, truth in data:
        found, taken = model.eval()([image])[0], set()
        present += truth["labels"].bincount(minlength=len(present))
        overlaps = box_iou(found["boxes"], truth["boxes"]) * (found["labels"][:, None] == truth["labels"])
        for row, label, score in zip(
            overlaps, found["labels"].tolist(), found["scores"].tolist(), strict=True
        ):
            hit = row.max() >= 0.5 and int(row.argmax()) not in taken
            taken.update([int(row.argmax())] if hit else [])
            hits.append((label, -score, float(hit)))
    total = 0.0
    for label in range(1, len(present)):
        right = torch.tensor([hit for kind, _, hit in sorted(hits) if kind == label] or [0.0])
        precision = right.cumsum(0) / torch.arange(1, 1 + len(right))
        total += float(
            (precision.flip(0).cummax(0).values.flip(0) * right).sum() / present[label].clamp(min=1)
        )
    return total / len(CELLS)


if __name__ == "__main__":
    folder = Path(potluck.data_path(sys.argv[1] if sys.argv[1:] else "BCCD"))
    train, held_out, model = Smears(folder, "train"), Smears(folder, "val"), detector()
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for round in potluck.rounds(model, alone=24):
        round.score(samples=len(held_out), mAP=mean_average_precision(model, held_out))
        mine = Subset(train, round.indices(len(train)))
        round.report(samples=len(mine), train_loss=train_one_epoch(model, mine, optimizer))
    torch.save(model.state_dict(), "detector.pt")
