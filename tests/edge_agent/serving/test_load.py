"""Batches, the room to wait in, and a model that is replaced while it works."""

import contextlib
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import potluck
from benchmarks.rig.process import until
from edge_agent.serving.batching import Batcher
from edge_agent.serving.model import Loader
from edge_agent.serving.swapping import NewestModel
from potluck.errors import PotluckError
from potluck.files import write_file
from potluck.training.exports import About
from tests import exports
from tests.serving import INFER, Server, refused

FAULTY = 13


@pytest.fixture
def job(tmp_path):
    return exports.regression(tmp_path)[0]


def of_round(job, number, factor=None):
    weights = {name: tensor * (factor or 1 + number / 10) for name, tensor in job.weights.items()}
    return job.engine.export(weights, About(round=number, recipe=job.recipe), False)


@contextlib.contextmanager
def held_up(server, pool):
    """The model is busy with one request until the block ends. It fails on a size of FAULTY."""
    predictor, busy, go_on, sizes = server.newest.model.predictor, threading.Event(), threading.Event(), []
    answer = predictor.answer

    def slowly(x):
        busy.set()
        go_on.wait()
        sizes.append(len(x))
        if (x[:, 0] == FAULTY).any():
            raise IndexError("index out of range")
        return answer(x)

    predictor.answer = slowly
    pool.submit(server.infer, "x", [[0, 0]], "FP32")
    try:
        assert busy.wait(60)
        yield sizes
    finally:
        go_on.set()


def test_requests_that_wait_share_a_pass_and_a_bad_one_fails_alone(job, monkeypatch):
    queued, answer = [], Batcher.answer
    monkeypatch.setattr(Batcher, "answer", lambda *given: queued.append(given) or answer(*given))
    expected = job.load().predict([{"size": size, "colour": "red"} for size in range(16)])
    with Server(job.export()) as server, ThreadPoolExecutor(17) as pool:
        with held_up(server, pool) as sizes:
            asked = [pool.submit(server.infer, "x", [[size, 1]], "FP32") for size in range(16)]
            until(lambda: len(queued) == 17)
        refused(asked[FAULTY].result(), 400, "fails on this input: index out of range")
        for size in set(range(16)) - {FAULTY}:
            found = asked[size].result().json()["outputs"][0]["data"]
            np.testing.assert_allclose(found, expected[size]["value"], rtol=1e-5)
        assert sizes[:2] == [1, 16] and server.metric("batch_samples_count") == 2


def test_a_full_queue_refuses_and_a_client_that_leaves_gives_up_its_place(job):
    body = json.dumps({"inputs": [{"name": "x", "datatype": "FP32", "shape": [255, 2], "data": [1] * 510}]})
    request = (
        f"POST {INFER} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    with Server(job.export()) as server, ThreadPoolExecutor(1) as pool:
        with held_up(server, pool) as sizes:
            with contextlib.ExitStack() as clients:
                for _ in range(4):
                    clients.enter_context(socket.create_connection(("127.0.0.1", server.port))).sendall(
                        request
                    )
                until(lambda: server.metric("waiting") == 1021)
                refused(full := server.infer("x", [[1, 1]] * 4, "FP32"), 503, "too many requests")
                assert full.headers["Retry-After"] == "1"
            until(lambda: server.metric("requests_total", status="499") == 4)
        assert server.infer("x", [[1, 1]] * 40, "FP32").json()["outputs"][0]["shape"] == [40, 2]
        assert sizes == [1, 32, 8]


def test_a_request_that_outlasts_a_stop_is_told_so(job, monkeypatch):
    monkeypatch.setattr("edge_agent.serving.server._STOPPING_SECONDS", 0)
    with Server(job.export()) as server, ThreadPoolExecutor(2) as pool, held_up(server, pool):
        asked = pool.submit(server.infer, "x", [[1, 1]], "FP32")
        until(lambda: server.metric("waiting") == 2)
        server.stop.set()
        refused(asked.result(), 503, "the server is stopping")


@pytest.mark.slow
def test_no_request_fails_or_gets_a_mixed_model_while_it_is_swapped(job, tmp_path):
    path, expected, seen, done = tmp_path / "served.safetensors", {}, set(), threading.Event()
    for number in (4, 3, 2, 1):
        write_file(path, of_round(job, number))
        expected[number] = potluck.load(path).predict(exports.ROWS[:1])[0]["value"]

    def ask():
        while not done.is_set():
            answer = server.infer("row", [json.dumps(exports.ROWS[0])]).raise_for_status().json()
            seen.add(number := answer["parameters"]["round"])
            np.testing.assert_allclose(answer["outputs"][0]["data"], expected[number], rtol=1e-5)

    with Server(path) as server, ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(ask) for _ in range(4)]
        try:
            write_file(path, of_round(job, 2))
            until(lambda: 2 in seen)
            path.write_bytes(of_round(job, 3)[:-100])  # a copy that has stalled
            until(lambda: server.metric("swaps_total", outcome="refused"))
            path.write_bytes(of_round(job, 3))
            until(lambda: 3 in seen)
            path.unlink()
            write_file(path, of_round(job, 4))
            until(lambda: 4 in seen)
        finally:
            done.set()
            for client in clients:
                client.result()


def test_a_replacement_that_will_not_do_is_refused_once_and_the_log_says_why(
    job, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr("edge_agent.serving.swapping._SETTLING_SECONDS", 0)
    (folder := tmp_path / "served").mkdir()
    write_file(path := folder / "model.safetensors", of_round(job, 1))
    newest = NewestModel(Loader(folder))
    for content, words in (
        (b"nonsense", "is no model"),
        (of_round(job, 2, np.nan), "not numbers"),
        (exports.classification(tmp_path)[0].export().read_bytes(), "other inputs, outputs or classes"),
    ):
        write_file(path, content)
        assert (newest.refresh(), newest.refresh()) == ("refused", None)
        assert "keeping the model of round 1" in caplog.messages[-1] and words in caplog.messages[-1]
    write_file(path, of_round(job, 2))
    assert newest.refresh() == "taken" and newest.model.round == 2


def test_an_owners_torchscript_needs_consent(job):
    with pytest.raises(PotluckError, match="--allow-unsandboxed-models"):
        Loader(job.export("model.pt"), allow_scripts=False).load()
    assert Loader(job.export(), allow_scripts=False).load().round == 1
