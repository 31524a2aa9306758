"""A Lightning classifier. The data is an .npz with images `x` and labels `y`."""

import sys

import lightning
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

import potluck


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))

    def training_step(self, batch, _):
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch, _):
        self.log("val_accuracy", (self.net(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.05, momentum=0.9)
        return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.trainer.max_epochs)]


if __name__ == "__main__":
    with np.load(potluck.data_path(sys.argv[1] if sys.argv[1:] else "clothes.npz")) as file:
        data = TensorDataset(torch.from_numpy(file["x"]) / 255, torch.from_numpy(file["y"]).long())
    train, held_out = random_split(data, [0.9, 0.1])
    model, trainer = (
        Classifier(),
        lightning.Trainer(
            max_epochs=10,
            logger=False,
            enable_checkpointing=False,
            callbacks=[potluck.LightningCallback()],
        ),
    )
    trainer.fit(model, DataLoader(train, 32, shuffle=True), DataLoader(held_out, 256))
    torch.save(model.state_dict(), "classifier.pt")
