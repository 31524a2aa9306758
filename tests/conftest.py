import functools
import http.server
import itertools
import os
import threading

import pytest
import torch

from benchmarks.rig.federation import Federation
from tests import hub as tiny_models
from tests import services

os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process that a test starts compiles our source anew
torch.set_num_threads(1)

SLOW_MARKS = ("slow", "deploy")


def pytest_addoption(parser):
    for mark in SLOW_MARKS:
        parser.addoption(f"--{mark}", action="store_true", help=f"Run the tests marked `{mark}` too.")


def pytest_collection_modifyitems(config, items):
    for item, mark in itertools.product(items, SLOW_MARKS):
        if item.get_closest_marker(mark) and not config.getoption(mark):
            item.add_marker(pytest.mark.skip(reason=f"slow: `make test-{mark}` runs it"))


def no_tracebacks(federation):
    for process in federation.processes:
        assert "Traceback" not in process.output, process.output


@pytest.fixture
def federation(tmp_path):
    """Nothing is running yet."""
    with Federation(tmp_path) as made:
        yield made
    no_tracebacks(made)


@pytest.fixture(scope="module")
def _served(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("served")) as made:
        yield made.serve()
    no_tracebacks(made)


@pytest.fixture
def served(_served):
    """A coordinator that a module's tests share. Each leaves it with no job running."""
    yield _served
    for job in _served.client.get("jobs"):
        if job["state"] in ("queued", "running", "paused"):
            _served.client.post(f"jobs/{job['id']}/cancel")


@pytest.fixture
def origin(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (folder := tmp_path / "origin").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="session")
def postgres():
    with services.Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def _s3():
    with services.S3() as server:
        yield server


@pytest.fixture
def s3(_s3, monkeypatch):
    for name, value in _s3.variables.items():
        monkeypatch.setenv(name, value)
    return _s3


@pytest.fixture(scope="session")
def _hub(tmp_path_factory):
    tiny_models.fill(cache := tmp_path_factory.mktemp("hub"))
    return cache


@pytest.fixture
def hub(_hub, monkeypatch):
    for name, value in {"HF_HUB_CACHE": str(_hub), "HF_HUB_OFFLINE": "1"}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
