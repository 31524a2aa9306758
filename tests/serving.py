"""The real server on a real socket, in a thread of the test's own process."""

import asyncio
import contextlib
import json
import socket
import threading
from pathlib import Path

import httpx
import numpy as np
import tritonclient.http as triton
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import np_to_triton_dtype

from edge_agent.serving.model import Loader
from edge_agent.serving.server import serve
from edge_agent.serving.swapping import NewestModel

INFER = "/v2/models/model/infer"


class Server(contextlib.AbstractContextManager):
    def __init__(self, path, token=None, largest_request=32_000_000):
        self.newest, listener = NewestModel(Loader(path, ["tests"])), socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port, self.stop = listener.getsockname()[1], threading.Event()
        self.url = f"http://127.0.0.1:{self.port}"
        work = serve(
            self.newest, listener, token, 32, largest_request, lambda: asyncio.to_thread(self.stop.wait)
        )
        self._thread = threading.Thread(target=asyncio.run, args=(work,))
        self._thread.start()
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60)

    def __exit__(self, *_):
        self.http.close()
        self.stop.set()
        self._thread.join()

    def triton(self):
        return triton.InferenceServerClient(f"127.0.0.1:{self.port}")

    def infer(self, name, data, datatype="BYTES", shape=None):
        given = {"name": name, "datatype": datatype, "shape": shape or np.shape(data), "data": data}
        return self.http.post(INFER, content=json.dumps({"inputs": [given]}))

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value
            for s in samples
            if s.name == f"potluck_serve_{name}" and labels.items() <= s.labels.items()
        )


def as_strings(samples):
    def encoded(sample):
        if isinstance(sample, Path):
            return sample.read_bytes()
        return (sample if isinstance(sample, str) else json.dumps(sample)).encode()

    return np.array([encoded(sample) for sample in samples], object)


def triton_input(name, array, binary=True):
    given = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return given.set_data_from_numpy(array, binary)


def refused(response, status, words):
    assert response.status_code == status and words in response.json()["error"], response.text
