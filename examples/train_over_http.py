"""Trains a CNN on Fashion-MNIST through the three plain routes, with only requests and torch.

python train_over_http.py URL TOKEN_FILE [FOLDER_OF_THE_IDX_FILES]
"""

import base64
import gzip
import io
import sys
import time
from pathlib import Path

import requests
import torch
from torch import nn

url, token_file, folder = [*sys.argv[1:], "/usr/share/datasets/fashion-mnist"][:3]
http = requests.Session()
http.trust_env = False  # no proxy gets to see the token
http.headers["Authorization"] = f"Bearer {Path(token_file).read_text().strip()}"


def read(name: str, header: int) -> torch.Tensor:
    content = gzip.decompress((Path(folder) / f"{name}-ubyte.gz").read_bytes())
    return torch.frombuffer(bytearray(content[header:]), dtype=torch.uint8)


def split(name: str) -> tuple[torch.Tensor, torch.Tensor]:
    return read(f"{name}-images-idx3", 16).view(-1, 1, 28, 28) / 255, read(f"{name}-labels-idx1", 8)


model = nn.Sequential(
    *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
    *(nn.Flatten(), nn.Dropout(0.25), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)),
)
torch.jit.save(torch.jit.script(model), script := io.BytesIO())
x, y = split("train")
body = {"data": x.tolist(), "labels": y.tolist(), "model": base64.b64encode(script.getvalue()).decode()}
reply = http.post(f"{url}/train", json={**body, "lr": 0.05, "epochs": 5})
job = reply.text if reply.ok else sys.exit(reply.text)

while (status := http.get(f"{url}/status/{job}")).headers["X-Potluck-State"] in ("queued", "running"):
    print(status.text, flush=True)
    time.sleep(2)

trained = torch.jit.load(io.BytesIO(http.get(f"{url}/model/{job}").content))
x, y = split("t10k")
with torch.no_grad():
    predicted = torch.cat([trained(part).argmax(1) for part in x.split(500)])
print(f"accuracy: {(predicted == y).float().mean():.4f}")
