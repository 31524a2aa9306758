"""The same work on Flower's `start_server` runtime: python -m benchmarks.rig.flower ROLE ADDRESS ...

It gets every advantage that it can have: no TLS, no evaluation, and nothing written to disk.
"""

import os
import sys
import time
from pathlib import Path
from typing import Any

os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")

import flwr
import numpy as np
import torch
from flwr.compat.client.app import start_client

from potluck.models.builtin import build_model

_LARGEST_MESSAGE = 2**31 - 1


def _model() -> torch.nn.Module:
    torch.manual_seed(0)
    return build_model("resnet18", {}, (1, 28, 28), 10)


class _Client(flwr.client.NumPyClient):
    def __init__(self, data: Path, batch_size: int) -> None:
        with np.load(data) as arrays:
            self._x, self._y = torch.from_numpy(arrays["x"])[:, None] / 255, torch.from_numpy(arrays["y"])
        self._model, self._batch_size = _model(), batch_size

    def fit(self, parameters: Any, config: Any) -> Any:
        tensors = list(self._model.state_dict().values())
        for tensor, array in zip(tensors, parameters, strict=True):
            tensor.copy_(torch.as_tensor(array))
        optimizer, rows = (
            torch.optim.SGD(self._model.parameters(), 0.01, 0.9),
            torch.randint(len(self._y), [self._batch_size]),
        )
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(self._model(self._x[rows]), self._y[rows]).backward()
        optimizer.step()
        return [tensor.numpy().astype(np.float32, copy=False) for tensor in tensors], len(self._y), {}


def _serve(address: str, clients: int, rounds: int) -> None:
    def note(number: int, *_: object) -> None:
        print(f"round {number} at {time.monotonic()}", flush=True)

    first = flwr.common.ndarrays_to_parameters([t.float().numpy() for t in _model().state_dict().values()])
    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0,
        min_fit_clients=clients,
        min_available_clients=clients,
        initial_parameters=first,
        evaluate_fn=note,
    )
    config = flwr.server.ServerConfig(num_rounds=rounds)
    flwr.server.start_server(
        server_address=address, config=config, strategy=strategy, grpc_max_message_length=_LARGEST_MESSAGE
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    role, address, first, second = sys.argv[1:]
    if role == "server":
        _serve(address, int(first), int(second))
    else:
        client = _Client(Path(first), int(second)).to_client()
        start_client(
            server_address=address, client=client, insecure=True, grpc_max_message_length=_LARGEST_MESSAGE
        )
