"""The real tritonclient against every task, and requests that must be refused."""

import base64
import gzip
import io
import json
import socket

import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image
from tritonclient.utils import InferenceServerException

import potluck
from tests import exports
from tests.serving import INFER, Server, as_strings, refused, triton_input

_FROM_HUB = [pytest.param(name, marks=pytest.mark.slow) for name in ("texts", "language_model", "chat")]


def same(result, predictions):
    assert [output["name"] for output in result.get_response()["outputs"]] == list(predictions[0])
    for key, first in predictions[0].items():
        found, expected = result.as_numpy(key), [prediction[key] for prediction in predictions]
        if found.dtype == object:
            texts = [text.decode() if isinstance(text, bytes) else text for text in found]
            assert (list(map(json.loads, texts)) if key == "labels" else texts) == expected
        else:
            np.testing.assert_allclose(
                found, [[*e.values()] for e in expected] if isinstance(first, dict) else expected, rtol=1e-5
            )


@pytest.mark.parametrize(
    "task", ["classification", "multilabel", "regression", "reconstruction", "forecast", "photos", *_FROM_HUB]
)
def test_answers_equal_predicts_on_raw_samples_and_on_tensors(tmp_path, hub, task):
    job, form, samples = getattr(exports, task)(tmp_path)
    expected = potluck.load(path := job.export()).predict(samples)
    with Server(path) as server, server.triton() as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("model", "1")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        metadata = client.get_model_metadata("model")
        result = client.infer("model", [triton_input(form, as_strings(samples))], request_id="7")
        same(result, expected)
        assert result.get_response()["id"] == "7" and form in [one["name"] for one in metadata["inputs"]]
        for output in metadata["outputs"]:
            assert list(result.as_numpy(output["name"]).shape) == [len(samples), *output["shape"][1:]]
        assert metadata["parameters"].get("classes", []) == list(expected[0].get("probabilities", []))

        rows = [row for x in server.newest.model.predictor.prepare(samples, []) for row in x]
        if job.recipe.options.text:
            rows = [np.pad(row, (0, 300 - len(row)), constant_values=-1) for row in rows]
        plain = [triton.InferRequestedOutput(name, binary_data=False) for name in expected[0]]
        same(client.infer("model", [triton_input("x", np.stack(rows), False)], outputs=plain), expected)
        zipped = {"request_compression_algorithm": "gzip", "response_compression_algorithm": "gzip"}
        same(client.infer("model", [triton_input("x", np.stack(rows))], **zipped), expected)
        with pytest.raises(InferenceServerException, match="x: "):
            client.infer("model", [triton_input("x", np.full((1, 77), 1 << 20))])


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    job, _, paths = exports.photos(tmp_path_factory.mktemp("photos"))
    with Server(job.export("model.pt"), largest_request=200_000) as server:
        yield server, paths


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    with Server(exports.regression(tmp_path_factory.mktemp("rows"))[0].export()) as server:
        yield server


def test_a_request_cannot_name_a_file(photos):
    server, (path, *_) = photos
    assert server.infer("image", [base64.b64encode(path.read_bytes()).decode()]).status_code == 200
    refused(server.infer("image", [str(path)]), 400, "image 1 is not base64")
    refused(server.infer("image", [base64.b64encode(bytes(path)).decode()]), 400, "not a known kind of image")
    refused(server.infer("x", [str(path)]), 400, "takes numbers")
    with (
        server.triton() as client,
        pytest.raises(InferenceServerException, match="not a known kind of image"),
    ):
        client.infer("model", [triton_input("image", as_strings([str(path)]))])


@pytest.mark.parametrize(("side", "copies"), [(8100, 1), (14000, 1), (7900, 5)])
def test_small_files_of_huge_images_are_refused_by_their_headers(photos, side, copies):
    # It is cut short, so a server that decoded it would give another error.
    header = base64.b64encode(b"P4 %d %d " % (side, side)).decode()
    refused(photos[0].infer("image", [header] * copies), 413, "pixels")


def test_an_image_that_is_cut_short_is_an_error(photos):
    Image.effect_noise((64, 64), 50).save(file := io.BytesIO(), "PNG")
    refused(
        photos[0].infer("image", [base64.b64encode(file.getvalue()[:900]).decode()]), 400, "cannot be read"
    )


@pytest.mark.parametrize(
    "start",
    [
        b"Content-Length: 9000000000\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\nffffff\r\n" + b" " * 200_001,
        b"Content-Encoding: gzip\r\nContent-Length: 99999\r\n\r\n" + gzip.compress(b" " * 9_000_000)[:2000],
    ],
    ids=["announced", "chunked", "compressed"],
)
def test_an_oversized_request_is_refused_before_it_has_all_been_sent(photos, start):
    with socket.create_connection(("127.0.0.1", photos[0].port), 60) as connection:
        connection.sendall(f"POST {INFER} HTTP/1.1\r\nHost: localhost\r\n".encode() + start)
        assert connection.recv(1000).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    ("given", "status", "words"),
    [
        (("y", [[1, 0]], "FP32"), 400, "named row or x"),
        (("x", [[1, 0]], "FP99"), 400, "takes numbers"),
        (("x", [1, 0, 1], "FP32", [1, 2]), 400, "has 3 values, and its shape"),
        (("x", [[1], [0]], "FP32", [1, 2]), 400, "not nested as its shape"),
        (("x", [[1, 0, 1]], "FP32"), 400, "the model takes [2]"),
        (("x", [[1.5, 0]], "INT32"), 400, "no INT32"),
        (("x", [[300, 0]], "UINT8"), 400, "does not fit UINT8"),
        (("x", [["1", "0"]], "FP32"), 400, "no FP32"),
        (("x", [[1e300, 0]], "FP64"), 400, '"size" must hold a finite number'),
        (("x", [[1, 0.5]], "FP32"), 400, "a category's place, 0 to 2"),
        (("x", [], "FP32", [0, 2]), 400, "greater than 0"),
        (("x", [[1, 0]] * 257, "FP32"), 413, "over 256"),
        (("row", ["{"]), 400, "row 1 is not valid JSON"),
        (("row", ["[1, 2]"]), 400, "must be a JSON object"),
        (("row", ['{"sise": 1, "colour": "\\ud800"}']), 400, 'no column "size"'),
        (("row", ['{"size": "big", "colour": "red"}']), 400, "is not a number"),
        (("row", [" " * 1_000_001]), 413, "of text"),
    ],
)
def test_a_bad_input_is_named(rows, given, status, words):
    refused(rows.infer(*given), status, words)
    assert rows.metric("waiting") == 0


def test_a_bad_envelope_is_named(rows):
    def post(body, **headers):
        return rows.http.post(
            INFER, content=body, headers={k.replace("_", "-"): v for k, v in headers.items()}
        )

    given = {"name": "row", "datatype": "BYTES", "shape": [2], "parameters": {"binary_data_size": 6}}
    head = json.dumps({"inputs": [given]}).encode()
    length = {"Inference_Header_Content_Length": str(len(head))}
    refused(post(head + b"\2\0\0\0{}", **length), 400, "does not hold 2 whole strings")
    refused(post(head + b"{}", **length), 400, "2 bytes follow")
    refused(post(head, Inference_Header_Content_Length="-1"), 400, "must be the number of bytes")
    refused(post(b"[" * 100_000), 400, "not valid JSON")
    refused(post(b"[]," * 2_000_001), 413, "Send the data flat")
    refused(post(b"{}"), 400, "inputs: Field required")
    refused(post(gzip.compress(head)[:-9], Content_Encoding="gzip"), 400, "cannot be unpacked")
    refused(post(head, Content_Encoding="br"), 415, "gzip or deflate")
    refused(post(json.dumps({"inputs": [given], "outputs": [{"name": "values"}]})), 400, 'mean "value"')
    refused(rows.http.post("/v2/models/other/infer"), 404, "/v2/models/model")
    assert "task is regression" in rows.http.post("/v1/chat/completions").json()["error"]["message"]


def test_a_category_that_was_not_learnt_comes_with_a_warning(rows):
    before = rows.metric("requests_total", status="200")
    answer = rows.infer("row", ['{"size": 1, "colour": "mauve"}']).json()
    assert '"mauve"' in answer["parameters"]["warning"]
    assert rows.metric("requests_total", status="200") == before + 1 and rows.metric("round") == 1


def test_with_no_token_a_web_page_elsewhere_is_refused(rows):
    refused(rows.http.get("/v2", headers={"Host": "example.org"}), 403, "foreign Host")
    refused(rows.http.post(INFER, headers={"Origin": "http://example.org"}), 403, "foreign Host")
    assert rows.http.get("/v2", headers={"Host": "localhost:1", "Origin": "http://localhost:1"}).is_success


def test_a_token_guards_all_but_health_and_the_page(tmp_path):
    with (
        Server(exports.regression(tmp_path)[0].export(), token="t" * 16) as server,
        server.triton() as client,
    ):
        assert client.is_server_ready() and server.http.get("/").is_success
        for path in ("/metrics", "/v2/models/model", "/v1/models", INFER):
            assert server.http.get(path).status_code == 401
            assert server.http.get(path, headers={"Authorization": "Bearer ü".encode()}).status_code == 401
        assert client.get_model_metadata("model", headers={"Authorization": f"Bearer {'t' * 16}"})["inputs"]
