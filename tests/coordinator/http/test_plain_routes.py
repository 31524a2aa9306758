import base64
import io
import json

import numpy as np
import pytest
import requests
import torch
from torch import nn

import potluck
from benchmarks.rig.federation import Federation
from benchmarks.rig.process import until
from potluck.models.torchscript import dump_script, load_script
from tests import samples
from tests.scripts import Plain, Reader, small_cnn

with np.load(samples.TEST) as _data:
    X, Y = _data["x"][:, None] / np.float32(255), _data["y"]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("service")) as made, requests.Session() as session:
        made.serve("--no-http-auth").join("a")
        session.trust_env = False
        yield made, lambda method, path, **more: session.request(method, made.client.url + path, **more)
    assert "Traceback" not in made.server.output


def encoded(content):
    if isinstance(content, np.ndarray):
        np.save(file := io.BytesIO(), content)
        content = file.getvalue()
    return base64.b64encode(content).decode()


def accuracy(model, x):
    return (model(torch.tensor(x)).argmax(1).numpy() == Y).mean()


@pytest.mark.slow
def test_a_scripted_model_comes_back_trained_and_takes_the_same_inputs(service):
    federation, call = service
    body = {"data": encoded(X), "labels": Y.tolist(), "model": encoded(dump_script(small_cnn())), "lr": 0.1}
    job = call("POST", "/train", json=body).text
    assert len(bytes.fromhex(job)) == 32 and federation.finish(job)["rounds_done"] == 3
    status = call("GET", f"/status/{job}", headers={"Accept": "application/json"}).json()
    assert float(call("GET", f"/status/{job}").text) == status["rounds"][-1]["train_loss"]
    assert sum(round_["samples"] for round_ in status["rounds"]) == 3 * len(X)
    trained = load_script(call("GET", f"/model/{job}").content)
    assert accuracy(trained, X) > 0.6 and trained.state_dict().keys() == small_cnn().state_dict().keys()
    assert accuracy(potluck.load(federation.export(job)), X) == accuracy(trained, X)


def test_the_default_model_takes_lists_in_the_shape_that_they_were_sent(service):
    federation, call = service
    x = X.reshape(-1, 14, 14, 4)  # a shape that looks like channels last
    job = call("POST", "/train", json={"data": x.tolist(), "labels": Y[:, None].tolist(), "lr": 0.1}).text
    federation.finish(job)
    assert accuracy(load_script(call("GET", f"/model/{job}").content), x) > 0.5


def test_the_loss_is_absent_at_first_and_then_moves_within_a_round(service):
    federation, call = service
    federation.agent_cli("a", "pause")
    job = federation.submit(samples.job(train={"local_seconds": 600}))
    assert call("GET", f"/status/{job}").status_code == 404 == call("GET", "/model/unknown").status_code
    federation.agent_cli("a", "resume")
    losses = set()
    until(
        lambda: (
            len(losses) == 2
            or ((reply := call("GET", f"/status/{job}")).ok and losses.add(float(reply.text)))
        )
    )
    assert federation.status(job)["rounds_done"] == 0 and call("GET", f"/model/{job}").ok
    federation.client.post(f"jobs/{job}/cancel")


def test_bad_requests_are_refused_by_name(service):
    federation, call = service
    good, before = {"data": [[1, 2, 3]] * 4, "labels": [0, 1, 0, 1]}, len(federation.client.get("jobs"))
    plain = encoded(dump_script(Plain()))
    for body, cause in (
        ("[1", "JSON object"),
        ({"data": None}, '"data" is missing'),
        ({"epoch": 1}, 'Did you mean "epochs"'),
        ({"lr": "fast"}, '"lr" must be a number'),
        ({"data": [[1, 2], [3, 4], [5], [6, 7]]}, "data[2]"),
        ({"data": [[1], [float("nan")]] * 2}, "NaN"),
        ({"data": encoded(np.array([{}] * 4))}, "pickles"),
        ({"labels": [0, 1]}, "2 labels"),
        ({"labels": [0, 1, 2, 5], "model": plain}, "label 5 is out of range"),
        ({"data": [[1, 2]] * 4, "model": plain}, "shape [2] (mat1 and mat2"),
        ({"model": encoded(dump_script(Reader("x")))}, "aten::from_file"),
        ({"model": plain[:400]}, "cut short"),
    ):
        reply = call("POST", "/train", data=body if isinstance(body, str) else json.dumps({**good, **body}))
        assert reply.status_code == 400 and cause in reply.json()["detail"], reply.text
    assert len(federation.client.get("jobs")) == before


def test_the_python_client_gives_back_a_trained_copy(service):
    torch.manual_seed(0)
    tokens = np.random.default_rng(0).integers(20, size=(300, 4))
    model = nn.Sequential(nn.Embedding(20, 8), nn.Flatten(), nn.Linear(32, 2))
    trained = potluck.train(model, tokens, tokens[:, 0] > 9, epochs=4, lr=0.2, home=service[0].home)
    scores = [
        (m(torch.tensor(tokens)).argmax(1).numpy() == (tokens[:, 0] > 9)).mean() for m in (model, trained)
    ]
    assert scores[0] < 0.7 < 0.9 < scores[1] and type(trained) is nn.Sequential and not trained.training
