import os
import signal

import pytest
import torch

import potluck
from benchmarks.rig.federation import AGENT, run
from benchmarks.rig.gossip import Group, summary
from edge_agent.cli.gossip.job import check_settings, open_job
from potluck.job.file import read_job_file
from tests import samples
from tests.conftest import no_tracebacks
from tests.samples import one_error


@pytest.fixture
def group(tmp_path):
    with Group(tmp_path, ["a", "b"]) as made:
        yield made
    no_tracebacks(made)


@pytest.mark.slow
def test_peers_train_a_job_on_their_own_data_and_end_on_one_model(group):
    """In CI, one of them is on the oldest Python and torch."""
    job = group.job_file(samples.job(3, "part", round={"min_devices": 2}))
    programs = {"a": AGENT, "b": [os.environ["OLDEST_AGENT"]] if "OLDEST_AGENT" in os.environ else AGENT}
    peers = [
        group.peer(name, job, "--data", f"part={samples.local_data(group.folder, n, 2)}", program=program)
        for n, (name, program) in enumerate(programs.items())
    ]
    a, b = map(summary, peers)
    assert a["peers"] == b["peers"] == ["a", "b"] and a["state"] == "finished"
    assert a["exchanges"] and b["exchanges"] and a["rounds"][-1]["number"] == 3
    assert a["test_accuracy"] > 0.5
    first, second = (potluck.load(one["output"]).state_dict() for one in (a, b))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_a_stopped_peer_goes_on_from_its_file_and_a_strangers_file_is_kept(tmp_path):
    with Group(tmp_path, ["a"]) as group:
        (tmp_path / "a.safetensors").write_text("mine")
        job = group.job_file(samples.job(100000))
        (first := group.peer("a", job)).expect("round 2 of")
        first.popen.send_signal(signal.SIGTERM)
        stopped = summary(first)
        assert stopped["state"] == "stopped"
        second, done = group.peer("a", job), stopped["rounds"][-1]["number"]
        second.expect(f"going on from round {done} ")
        assert second.expect(r"round (\d+) of")[1] == str(done + 1)
    assert (tmp_path / "a.1.safetensors").read_text() == "mine"
    no_tracebacks(group)


def test_an_unknown_name_gets_one_error_and_leaves_no_file(group):
    command = group.command("a", group.job_file(samples.job()), "--name", "c")
    one_error(run(*AGENT, *command), 'no node called "c"')
    assert not list(group.folder.glob("*.safetensors"))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"local": "part"}, "--data part=PATH"),
        ({"privacy": {"clipping_norm": 1.0, "noise_multiplier": 1.0}}, "needs a coordinator"),
        ({"model": {"file": "model.pt"}}, "gossip has no sandbox"),
    ],
)
def test_a_job_that_gossip_cannot_run_says_why(federation, tmp_path, settings, words):
    spec = read_job_file(federation.job_file(samples.job(**settings)))
    with pytest.raises(potluck.PotluckError, match=words):
        check_settings(spec, allow_code=(), allow_scripts=False)
        open_job(spec, tmp_path, {}, torch.device("cpu"), tmp_path)
