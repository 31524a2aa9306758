"""One agent, whose volunteer changes her mind while it runs."""

import contextlib
import json
import os
import subprocess
import sys

import httpx
import numpy as np
import psutil
import pytest
import torch

import potluck
from benchmarks.rig.federation import AGENT
from benchmarks.rig.process import until
from edge_agent.home import AgentHome
from edge_agent.settings import Settings
from tests import samples
from tests.samples import one_error

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def agent(_served):
    assert _served.join("hers", "--no-work").wait() == 0
    assert "not running" in _served.agent_cli("hers", "set", "--name", "her PC").stdout
    running = _served.rejoin("hers")
    running.expect("online at")
    return running


def run(served, *arguments):
    result = served.agent_cli("hers", *arguments)
    assert result.returncode == 0, result.stderr
    return result


def outcomes(served, job, number=1):
    return [assignment["outcome"] for assignment in served.assignments(job, number)]


@slow
def test_data_is_offered_and_withdrawn_while_the_agent_runs(served, agent):
    job = served.submit(samples.job(1, "clothes"))
    one_error(served.agent_cli("hers", "offer", "clothes=absent.npz"), "absent.npz")
    assert "samples" in run(served, "offer", f"clothes={samples.local_data(served.folder, 0, 10)}").stderr
    assert served.finish(job)["state"] == "finished"

    endless = served.submit(samples.job(1, "clothes", train={"local_seconds": 600}))
    until(lambda: "training" in served.agent_status("hers")["reason"])
    one_error(served.agent_cli("hers", "withdraw", "cloths"), "clothes")
    run(served, "withdraw", "clothes")
    until(lambda: (device := served.devices()["her PC"])["state"] == "online" and not device["data"])
    assert outcomes(served, endless) == ["cancelled"] and agent.popen.poll() is None
    assert not list((served.folder / "hers").glob("cache/jobs/*/residual-*"))


@slow
def test_a_change_that_the_agent_cannot_start_with_is_refused_and_undone(served, agent):
    seen = len(agent.output)
    one_error(served.agent_cli("hers", "set", "--accelerator", "cuda:7", "--name", "other"), "cuda:7")
    agent.expect("online at", seen)
    one_error(served.agent_cli("hers", "set", "--coordinator", served.client.url[7:]), "not a Potluck")
    one_error(served.agent_cli("hers", "set"), "give an option")
    options = served.agent_status("hers")["options"]
    assert (options["name"], options["accelerator"]) == ("her PC", "auto")


@slow
def test_she_sees_her_credit_and_gets_the_model_that_the_owner_gets(served, agent, tmp_path):
    run(served, "set", "--max-download", "4MB", "--max-upload", "200kB")
    job = served.submit(settings := samples.job(3), rounds=1)
    served.finish(job)
    mine = tmp_path / "mine.safetensors"
    one_error(served.agent_cli("hers", "model", "another", "-o", mine), "has not helped")
    server = served.start(
        *AGENT,
        "serve",
        f"job:{settings['name']}",
        "--listen",
        "127.0.0.1:0",
        "--home",
        served.folder / "hers",
    )
    url, pixels = server.expect(r"round 1\) at (\S+)")[1], np.load(samples.TEST)["x"][:3]
    given = {"name": "x", "datatype": "UINT8", "shape": [*pixels.shape], "data": pixels.tolist()}

    def answer():
        reply = httpx.post(f"{url}/v2/models/model/infer", json={"inputs": [given]}, trust_env=False)
        return reply.raise_for_status().json()

    served.client.post(f"jobs/{job}/resume")
    best = served.finish(job)["best_round"]
    assert best > 1
    until(lambda: answer()["parameters"]["round"] == best)
    (chances,) = (output["data"] for output in answer()["outputs"] if output["name"] == "probabilities")
    expected = potluck.load(served.export(job, best=True)).predict(list(pixels))
    assert chances == pytest.approx([p for one in expected for p in one["probabilities"].values()], abs=1e-5)
    assert server.stop() == 0

    assert json.loads(run(served, "model", job[:8], "-o", mine, "--json").stdout)["round"] == 3
    assert mine.read_bytes() == served.export(job).read_bytes()
    run(served, "model", job[:8], "-o", tmp_path / "mine.pt", "--best")
    assert torch.jit.load(tmp_path / "mine.pt")(torch.zeros(1, 1, 28, 28)).shape == (1, 10)

    # On a busy machine, `status` may give up on the coordinator.
    status = until(lambda: (found := served.agent_status("hers"))["jobs"] and found)
    (listed,) = (one for one in status["jobs"] if one["id"] == job)
    assert (listed["state"], listed["rounds_done"], listed["credit"]["updates"]) == ("finished", 3, 3)
    assert listed["best"] == {"accuracy": max(r["test_accuracy"] for r in served.status(job)["rounds"])}
    assert status["credit"]["updates"] == served.devices()["her PC"]["updates_accepted"]
    assert status["traffic"]["down"] > os.path.getsize(samples.TRAIN) / 2
    assert "at most 200 kB a second up" in run(served, "status").stdout


@slow
def test_with_the_months_traffic_used_up_it_hangs_up_until_it_is_allowed_more(served, agent):
    run(served, "set", "--monthly-traffic", "1kB")
    until(lambda: served.devices()["her PC"]["state"] == "offline")
    status = served.agent_status("hers")
    assert status["state"] == "resting" and "--monthly-traffic" in status["reason"]
    run(served, "set", "--monthly-traffic", "1GB")
    until(lambda: served.devices()["her PC"]["state"] == "online")


@slow
def test_other_work_ends_the_worker_and_no_option_is_needed_to_start_it_again(served, agent):
    job = served.submit(samples.job(1, train={"local_seconds": 600}))
    until(lambda: "training" in served.agent_status("hers")["reason"])
    with contextlib.ExitStack() as others:
        for _ in range(2):
            others.enter_context(other := subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            others.callback(other.kill)
        run(served, "set", "--when-idle")
        until(lambda: not psutil.Process(agent.popen.pid).children())
        # Its update may still be on its way.
        until(lambda: served.agent_status("hers")["reason"].startswith("idle: in use"))
    until(lambda: outcomes(served, job)[0] in ("accepted", "cancelled"))
    if outcomes(served, job)[0] == "cancelled":  # it was too slow to hand in what it had
        served.client.post(f"jobs/{job}/cancel")
    run(served, "set", "--not-when-idle")
    assert served.finish(served.submit(samples.job(1)))["state"] == "finished"


def test_only_less_consent_drops_what_has_not_been_sent(tmp_path):
    home, before = AgentHome(tmp_path), Settings(coordinator="", name="", data={"a": "x"}, allow_code=["p"])
    home.outbox.mkdir()
    for changed, kept in (
        ({"data": {"a": "x", "b": "y"}, "threads": 3, "allow_owner_code": True}, True),
        ({"data": {"a": "y"}}, False),
        ({"allow_code": []}, False),
    ):
        (update := home.outbox / "7.update").touch()
        home.drop_unsent(before, before.model_copy(update=changed))
        assert update.exists() == kept
