"""Faults that users of other systems have reported from the field."""

import shutil
import signal
import socket

import psutil
import pytest
from safetensors.torch import load_file, save_file

from benchmarks.rig.federation import AGENT
from benchmarks.rig.process import until
from benchmarks.rig.proxy import Proxy
from benchmarks.rig.puppet import Puppet
from potluck.models.builtin import build_model
from potluck.transport.protocol import MESSAGE_BYTES, SILENCE_SECONDS
from potluck.transport.tokens import Token
from tests import samples

ENDLESS = {"local_seconds": "1h", "lr": 1e-4}


@pytest.fixture(scope="module")
def link(_served):
    with Proxy(_served.address) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def _agent(_served, link):
    return [_served.join("far", address=link.address)]


@pytest.fixture
def agent(served, _agent):
    if _agent[-1].popen.poll() is not None:
        _agent.append(served.rejoin("far"))
    served.await_online(1)
    return _agent[-1]


def endings(served):
    return [connection["end_reason"] for connection in served.client.get("devices/far/connections")]


def training(served):
    until(lambda: "training" in served.agent_status("far")["reason"])


def hand_in(served, job):
    """Ends endless work: a pause makes the agent upload what it has."""
    training(served)
    served.agent_cli("far", "pause")
    status = served.finish(job)
    served.agent_cli("far", "resume")
    assert status["state"] == "finished"
    return status


def test_a_model_larger_than_any_message_resumes_after_cuts_both_ways(served, link, agent):
    model = {"name": "mlp", "args": {"hidden": [12_000]}}  # 38 MB
    before = dict(link.bytes)
    link.cut_at = {"down": before["down"] + 30_000_000, "up": before["up"] + 30_000_000}
    # With weights of the owner's, the agent cannot build the first model from the seed.
    start = build_model("mlp", model["args"], (1, 28, 28), 10).state_dict()
    model["weights"] = str(served.folder / "start.safetensors")
    save_file({name: tensor / 2 for name, tensor in start.items()}, model["weights"])
    job = served.submit(samples.job(1, model=model, compression={"codec": "none"}, train={"local_steps": 1}))
    (round_,) = served.finish(job)["rounds"]
    assert link.cuts == 2 and round_["bytes_up"] > 10 * MESSAGE_BYTES
    assert [row["outcome"] for row in served.assignments(job, 1)] == ["accepted"]
    # Starting again would send the first 30 MB twice. Only what was in flight may be.
    assert link.bytes["up"] - before["up"] < round_["bytes_up"] + 25_000_000
    assert link.bytes["down"] - before["down"] < round_["bytes_up"] + round_["bytes_data"] + 25_000_000


@pytest.mark.slow
def test_heartbeats_outlive_long_training_and_a_silent_link_is_replaced(served, link, agent):
    before = len(endings(served))
    job = served.submit(samples.job(1, train=ENDLESS))
    training(served)
    since = served.devices()["far"]["online_seconds"]
    until(lambda: served.devices()["far"]["online_seconds"] > since + SILENCE_SECONDS + 1, pause=0.5)
    assert len(endings(served)) == before

    link.silence()
    until(lambda: len(endings(served)) > before, pause=0.5)
    assert until(lambda: endings(served)[1]) in ("silent for 12 s", "replaced by a newer connection")
    hand_in(served, job)
    assert len(served.assignments(job, 1)) == 1


@pytest.mark.slow
def test_a_killed_worker_costs_one_assignment_and_not_the_connection(served, agent):
    before, job = endings(served), served.submit(samples.job(1, train=ENDLESS))
    training(served)
    (worker,) = psutil.Process(agent.popen.pid).children()
    worker.kill()
    until(lambda: len(served.assignments(job, 1)) == 2)
    hand_in(served, job)
    failed, accepted = served.assignments(job, 1)
    assert "lack of memory" in failed["reason"] and accepted["outcome"] == "accepted"
    assert endings(served) == before


@pytest.mark.slow
def test_a_worker_that_is_always_killed_declines_the_job(served, agent):
    job = served.submit(samples.job(1, train={**ENDLESS, "batch_size": 1}))
    while "unable to run it" not in served.status(job)["reason"]:
        if "training" in served.agent_status("far")["reason"]:
            for worker in psutil.Process(agent.popen.pid).children():
                worker.kill()
    assert "does not fit in its memory" in served.assignments(job, 1)[-1]["reason"]


@pytest.mark.slow
def test_a_restarted_agent_keeps_its_identity_its_cache_and_its_finished_work(served, link, agent, _agent):
    job = served.submit(samples.job(2, train=ENDLESS))
    training(served)
    link.blocked = True
    link.cut()
    served.agent_cli("far", "pause")
    until(lambda: list((served.folder / "far" / "outbox").glob("*.header")))
    agent.kill()
    link.blocked = False
    served.agent_cli("far", "resume")
    _agent.append(served.rejoin("far"))
    second = hand_in(served, job)["rounds"][1]
    assert [row["outcome"] for row in served.assignments(job, 1)] == ["accepted"]
    assert second["bytes_data"] == 0 and second["bytes_down"] < 20_000 and list(served.devices()) == ["far"]
    assert "round 1: trained" not in _agent[-1].output


@pytest.mark.slow
def test_when_all_have_left_the_job_says_so_and_damaged_caches_mend_themselves(served, agent, _agent):
    job = served.submit(samples.job(3), rounds=2)
    served.finish(job)
    assert agent.stop(signal.SIGTERM) == 0
    cache = served.folder / "far" / "cache"
    (replica,) = cache.glob(f"jobs/{job[:16]}-0/replica-*")
    for path in (replica, *(cache / "blobs").iterdir()):
        path.write_bytes(path.read_bytes()[:-4] + b"junk")
    served.client.post(f"jobs/{job}/resume")
    until(lambda: "waiting for 1 device: 0 online" in served.status(job)["reason"])
    _agent.append(served.rejoin("far"))
    assert served.finish(job)["state"] == "finished" and "fetched again" in _agent[-1].output
    assert load_file(served.export(job))["1.weight"].isfinite().all()


@pytest.mark.slow
def test_nothing_piles_up(served, agent):
    server, job = (
        psutil.Process(served.server.popen.pid),
        served.submit(samples.job(90, train={"local_steps": 1}), rounds=30),
    )

    def open_descriptors():
        served.finish(job)
        until(lambda: not list((served.folder / "far" / "outbox").iterdir()))
        return server.num_fds()

    def files():
        kept = (served.folder / "far" / "cache" / "jobs").glob(f"{job[:16]}-0/*")
        return sum(path.name not in ("needs", "terms") for path in kept)  # those only describe the job

    descriptors = open_descriptors()
    blobs = len(list((served.home / "blobs").iterdir()))
    served.client.post(f"jobs/{job}/resume")
    assert open_descriptors() < descriptors + 12  # the pool of SQL connections may still fill
    assert until(lambda: 0 < files() <= 3)  # a replica, and the residuals of two assignments
    assert until(lambda: len(list((served.home / "blobs").iterdir())) <= blobs + 2)


def test_secrets_are_private_and_never_logged_or_stored(served, agent):
    secrets = [
        served.home / "identity" / "owner.token",
        served.home / "identity" / "coordinator.pem",
        served.folder / "far" / "device.key",
    ]
    assert [path.stat().st_mode & 0o777 for path in secrets] == [0o600] * 3
    invite = next(part for p in served.processes for part in p.popen.args if part.startswith("invite1-"))
    written = b"".join(
        p.read_bytes() for p in (*served.home.glob("registry.db*"), served.folder / "far" / "settings.json")
    )
    secret = Token.parse("invite", invite).secret
    assert all(form not in written for form in (invite.encode(), secret, secret.hex().encode()))
    assert all(invite not in p.output and secrets[0].read_text() not in p.output for p in served.processes)


def test_a_name_that_only_the_systems_resolver_knows_is_reached(served):
    """As nas.local is. The system reads 127.1 as loopback, and gRPC's own resolver does not."""
    served.join("near", address=served.address.replace("127.0.0.1", "127.1")).expect("online at 127.1")
    served.agent_cli("near", "leave").check_returncode()


def ipv6_loopback():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.skipif(not ipv6_loopback(), reason="needs IPv6 on loopback")
def test_an_ipv4_client_reaches_an_ipv6_listener(federation):
    federation.address = "[::ffff:127.0.0.1]:0"
    port = federation.serve().address.rpartition(":")[2]
    with Puppet(f"127.0.0.1:{port}", "four", federation.invite()) as puppet:
        assert puppet.next("welcome").credential


@pytest.mark.skipif(not shutil.which("faketime"), reason="needs faketime")
@pytest.mark.parametrize("offset", ["-50y", "+1y"])
@pytest.mark.slow
def test_a_device_with_a_wrong_clock_trains(federation, offset):
    federation.serve().join("timeless", program=["faketime", "--exclude-monotonic", "-f", offset, *AGENT])
    assert federation.finish(federation.submit(samples.job(1)))["state"] == "finished"
