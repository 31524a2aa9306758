"""`serve` and `chat` as processes. With OLDEST_AGENT, the server is on Python 3.8."""

import os
import signal
import subprocess

import numpy as np
import pytest
import tritonclient.http as triton

from benchmarks.rig.federation import AGENT, run
from benchmarks.rig.process import environment
from potluck.files import write_file
from potluck.training.exports import About
from tests import exports, samples
from tests.serving import as_strings, triton_input

pytestmark = pytest.mark.slow
OLDEST = [os.environ["OLDEST_AGENT"]] if os.environ.get("OLDEST_AGENT") else AGENT


def test_serve_answers_takes_up_a_new_file_and_stops_cleanly(federation, tmp_path):
    job, form, paths = exports.photos(tmp_path)
    expected, token = [list(one["probabilities"].values()) for one in job.load().predict(paths)], "t" * 16
    command = *OLDEST, "serve", (path := job.export()), "--listen", "127.0.0.1:0"
    server = federation.start(*command, variables={"POTLUCK_SERVE_TOKEN": token})
    address = server.expect(r"\(classification, round 1\) at http://(\S+)")[1]
    samples.one_error(run(*AGENT, "serve", path, "--listen", address), "the port is in use")
    with triton.InferenceServerClient(address) as client:
        for number in (1, 2):
            given = [triton_input(form, as_strings(paths))]
            result = client.infer("model", given, headers={"Authorization": f"Bearer {token}"})
            np.testing.assert_allclose(result.as_numpy("probabilities"), expected, atol=1e-4)
            assert result.get_response()["parameters"]["round"] == number
            write_file(
                path, job.engine.export(job.weights, About(round=number + 1, recipe=job.recipe), False)
            )
            server.expect(f"took up the model of round {number + 1}")
    assert server.stop(signal.SIGINT) == 0


def test_serve_refuses_to_start_unsafely_or_with_no_model(tmp_path):
    missing = tmp_path / "none.safetensors"
    samples.one_error(run(*AGENT, "serve", missing, "--listen", "0.0.0.0:0"), "needs a token")
    samples.one_error(run(*AGENT, "serve", missing, "--listen", "127.0.0.1:0", "--token", ""), "16 or more")
    samples.one_error(run(*AGENT, "serve", missing, "--listen", "127.0.0.1:0"), "does not exist")


def test_chat_answers_each_line_of_its_input(tmp_path, hub):
    command = [*AGENT, "chat", exports.chat(tmp_path)[0].export()]
    done = subprocess.run(
        command, input="a b\n", capture_output=True, text=True, env=environment(), timeout=120
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "c d e f\n", "")
