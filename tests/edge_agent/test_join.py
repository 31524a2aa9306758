import http.server
import os
import signal
import threading

import psutil
import pytest
import torch
from PIL import Image

import potluck
from benchmarks.rig.federation import AGENT, free_port, run
from benchmarks.rig.process import until
from potluck.models.torchscript import dump_script
from potluck.transport.tokens import Token
from tests import samples
from tests.samples import one_error
from tests.scripts import small_cnn


def join(home, *options, **variables):
    return run(*AGENT, "join", "--home", home, *options, variables=variables)


@pytest.mark.slow
def test_a_join_with_no_invite_shows_the_code_and_a_bare_join_comes_back(served, tmp_path):
    # A proxy that nothing serves must not capture the connection.
    proxies = dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy"), f"http://127.0.0.1:{free_port()}")
    variables = {"POTLUCK_COORDINATOR": served.address, "POTLUCK_NAME": "guest", **proxies, "no_proxy": ""}
    agent = served.start(*AGENT, "join", "--home", served.folder / "guest", variables=variables)
    code = agent.expect(r"this code: (\S+)")[1]
    assert (
        served.devices()["guest"]["code"] == code and code in served.server.expect(r"guest asks to join.*")[0]
    )
    served.client.post(f"devices/{code}/approve")
    agent.expect("idle: the owner has no job running")
    one_error(join(served.folder / "guest"), "already running")

    (worker,) = psutil.Process(agent.popen.pid).children()
    assert agent.stop(signal.SIGINT) == 0 and not worker.is_running() and "\x1b" not in agent.output
    assert (
        until(lambda: served.client.get("devices/guest/connections")[0]["end_reason"])
        == "the agent was stopped"
    )
    again = served.rejoin("guest")
    again.expect("online at")
    served.client.post("devices/guest/revoke")
    assert again.wait() == 1 and "error: the owner has revoked this device" in again.output


@pytest.mark.slow
def test_a_coordinator_that_is_merely_down_is_retried(federation):
    invite = federation.serve().invite()
    assert federation.server.stop() == 0
    agent = federation.start(
        *AGENT,
        "join",
        "--home",
        federation.folder / "a",
        "--coordinator",
        federation.address,
        "--invite",
        invite,
        "--connect-timeout",
        "1h",
    )
    agent.expect("connection refused. Is `coordinator serve` running there")
    federation.serve()
    agent.expect("online at")
    assert agent.output.count("cannot reach") == 1 and agent.stop() == 0


def test_a_first_join_gives_up_on_an_unreachable_coordinator(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    one_error(join(tmp_path, "--coordinator", address, "--connect-timeout", "0"), f"cannot reach {address}")


def test_another_coordinator_behind_the_address_is_told_nothing(served, tmp_path):
    foreign = Token.new("invite", bytes(32)).reveal()
    one_error(
        join(tmp_path, "--coordinator", served.address, "--invite", foreign, "--name", "lost"),
        "another coordinator",
    )
    assert "lost" not in served.devices() and not (tmp_path / "settings.json").exists()


def test_a_server_of_another_kind_is_named(tmp_path):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def handle(self):
            self.request.recv(65536)
            self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        one_error(
            join(tmp_path, "--coordinator", f"127.0.0.1:{server.server_port}"), "not a Potluck coordinator"
        )


def test_an_expired_invite_is_named(served, tmp_path):
    one_error(
        join(tmp_path, "--coordinator", served.address, "--invite", served.invite(expires=1e-9)), "expired"
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ((), "has not joined yet"),
        (("--invite", "invite1-abc"), "cut short"),
        (("--data", "photos"), "NAME=PATH"),
        (("--data", "photos=nowhere.npz"), "does not exist"),
        (("--cache-size", "10"), "not a size"),
        (("--accelerator", "tpu"), "--accelerator takes"),
        (("--coordinator", "127.0.0.1:1", "--accelerator", "cuda:99"), "cannot train on cuda:99"),
    ],
)
def test_wrong_options_get_one_message(tmp_path, options, words):
    one_error(join(tmp_path, *options), words)


def test_a_gpu_that_torch_cannot_use_is_announced(served, tmp_path):
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\n")
    tool.chmod(0o755)
    variables = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""}
    options = "--home", tmp_path / "home", "--coordinator", served.address, "--invite", served.invite()
    agent = served.start(*AGENT, "join", *options, variables=variables)
    agent.expect("online at")
    assert "A GPU IS PRESENT BUT UNUSABLE" in agent.output and agent.stop() == 0


@pytest.mark.slow
def test_two_slots_each_keep_one_worker_across_rounds(served):
    agent = served.join("twin", "--accelerator", "cpu,cpu")
    agent.expect("online at")
    workers = psutil.Process(agent.popen.pid).children()
    job = served.submit(samples.job(3, round={"quorum": 1.0}))
    assert served.finish(job)["rounds"][-1]["samples"] == 6000
    assert [row["slot"] for row in served.assignments(job, 3)] == [0, 1]
    assert len(workers) == 2 and psutil.Process(agent.popen.pid).children() == workers and agent.stop() == 0


@pytest.mark.skipif(
    "OLDEST_AGENT" not in os.environ, reason="needs OLDEST_AGENT: edge-agent on Python 3.8 with torch 2.1"
)
@pytest.mark.slow
def test_the_oldest_supported_agent_holds_the_same_bits(served):
    agents = served.join("oldest", program=[os.environ["OLDEST_AGENT"]]), served.join("newest")
    served.await_online(2)
    hardware = served.devices()["oldest"]["hardware"]
    assert hardware["python"].startswith("3.8.") and hardware["torch"].startswith("2.1.")
    models = {"auto": {"name": "cnn", "args": {"channels": [8, 16]}}}
    for codec in ("auto", "lowrank", "topk", "int8", "none"):
        model = models.get(codec, {"name": "mlp", "args": {"hidden": [256]}})
        job = served.submit(
            samples.job(4, model=model, compression={"codec": codec}, round=samples.everyone(2))
        )
        rounds = served.finish(job)["rounds"]
        assert [round_["devices"] for round_ in rounds] == [2] * 4 and rounds[-1]["test_accuracy"] > 0.6
        hashes = [{row["replica_hash"] for row in served.assignments(job, number)} for number in range(1, 5)]
        assert [len(found) for found in hashes] == [1] * 4 and len(set.union(*hashes)) == 4
    # A replica that drifted would be mended by a snapshot, so equal hashes alone prove too little.
    assert all("differs" not in agent.output and agent.stop() == 0 for agent in agents)


@pytest.mark.skipif(not os.environ.get("OLDEST_AGENT"), reason="needs OLDEST_AGENT")
@pytest.mark.slow
def test_the_oldest_agent_trains_with_noise_under_masks_and_spends_what_the_newest_does(federation):
    federation.serve()
    agents = []
    for number, program in enumerate([[os.environ["OLDEST_AGENT"]], AGENT, AGENT]):
        data = f"--data=own={samples.local_data(federation.folder, number, 3)}"
        agents.append(federation.join(f"agent-{number}", data, "--max-epsilon=10", program=program))
    privacy = {"level": "sample", "epsilon": 8, "secure_aggregation": True}
    job = federation.submit(
        samples.job(3, "own", privacy=privacy, round=samples.everyone(3), train={"local_epochs": 3})
    )
    status = federation.finish(job)
    assert [round_["devices"] for round_ in status["rounds"]] == [3] * 3
    assert status["rounds"][-1]["test_accuracy"] > 0.4
    spent = [float(agent.expect(r"round 3: .* epsilon (\S+) so far")[1]) for agent in agents]
    assert spent == pytest.approx([status["epsilon"]] * 3, rel=0.005) and 7.8 < status["epsilon"] <= 8


@pytest.mark.skipif(not os.environ.get("OLDEST_AGENT"), reason="needs OLDEST_AGENT")
@pytest.mark.slow
def test_the_oldest_agent_runs_a_scripted_model_on_its_own_images_and_exports_it(federation, tmp_path):
    for number in range(8):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 50), 30 * number).save(folder / f"{number}.jpg")
    (tmp_path / "model.pt").write_bytes(dump_script(small_cnn()))
    options = "--data", f"photos={tmp_path / 'photos'}", "--export", f"old={tmp_path / 'live.pt'}"
    agent = federation.serve().join("old", *options, program=[os.environ["OLDEST_AGENT"]])
    data = {"local": "photos", "transform": {"grey": True, "resize": 30, "crop": 28, "flip": True}}
    federation.submit({"name": "old", "rounds": 1, "model": {"file": "model.pt"}, "data": data})
    agent.expect("wrote the model of old, round 1")
    assert potluck.load(tmp_path / "live.pt")(torch.zeros(2, 3, 50, 40)).shape == (2, 10)
