import contextlib

import grpc
import pytest
import torch
from safetensors.torch import load_file

from benchmarks.rig.puppet import Puppet
from potluck.codecs.delta import frame_delta
from potluck.codecs.policy import Encoded
from tests import samples

NAN = Encoded("3.bias", "none", torch.full((10,), torch.nan).numpy().tobytes())
BAD = {
    "not finite": (lambda a: frame_delta(a.model_version, [(NAN, (10,))]), {}),
    "its shape is": (lambda a: frame_delta(a.model_version, [(NAN, (1,))]), {}),
    "no tensor of that name": (lambda a: frame_delta(a.model_version, [(NAN._replace(name="x"), (10,))]), {}),
    "not a delta": (lambda a: b"\x80\x04cos\nsystem\n.", {}),
    "larger than the model": (lambda a: bytes(120_000), {}),
    "1,000 times the usual": (lambda a: samples.update(a, 1.0), {}),
    "were assigned": (samples.update, {"samples": 10**9}),
    "more training than": (samples.update, {"trained": 10**9}),
    "reports no training": (samples.update, {"steps": 0}),
    "another model": (samples.update, {"model_hash": bytes(32)}),
    "loss is not finite": (samples.update, {"train_loss": float("inf")}),
}


@contextlib.contextmanager
def trio(served, tag):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Puppet(served.address, f"{tag} {n}", served.invite())) for n in range(3)]


def play(puppets, make, report):
    for puppet in puppets[:2]:
        assignment = puppet.next("assignment")
        puppet.upload(assignment, samples.update(assignment))
    assignment = puppets[2].next("assignment")
    puppets[2].upload(assignment, make(assignment), **report)
    return puppets[2].next("outcome")


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_update_is_rejected_with_its_reason_and_moves_nothing(served, cause):
    with trio(served, cause) as puppets:
        job = served.submit(samples.job(rounds=1, round=samples.everyone(3)))
        assert cause in play(puppets, *BAD[cause]).reason
        assert served.finish(job)["rounds"][0]["devices"] == 2
    assert cause in served.assignments(job, 1)[2]["reason"]
    before, after = (load_file(served.export(job, round=number)) for number in (0, 1))
    assert all(torch.allclose(after[name] - before[name], torch.tensor(0.001), atol=1e-6) for name in after)


def test_a_repeat_offender_is_quarantined_across_connections_until_released(served):
    with trio(served, "q") as puppets:
        job = served.submit(samples.job(rounds=9, round=samples.everyone(3)))
        for _ in range(3):
            play(puppets, *BAD["1,000 times the usual"])
        served.server.expect("q 2 is quarantined")
        with Puppet(served.address, "q 2", None, puppets[2].key) as back:
            back.next("welcome")
            assert "quarantined" in back.next("pulse").idle_reason
            device = served.devices()["q 2"]
            assert (device["state"], device["updates_rejected"], device["completion_rate"]) == (
                "quarantined",
                3,
                0,
            )
            assert "1 of them quarantined" in served.status(job)["reason"]
            served.cli("devices", "approve", device["id"]).check_returncode()
            assert back.next("assignment").round == 4


def test_strangers_who_keep_knocking_are_refused_quickly_and_members_are_not(federation):
    federation.serve()
    with Puppet(federation.address, "member", federation.invite()) as member:
        member.next("welcome")
    spent, codes = federation.invite(expires=1e-9), []
    while grpc.StatusCode.RESOURCE_EXHAUSTED not in codes:
        assert len(codes) <= 40  # the minute may have turned once
        with (
            Puppet(federation.address, "stranger", spent) as stranger,
            pytest.raises(grpc.RpcError) as caught,
        ):
            stranger.next("welcome")
        codes.append(caught.value.code())
    assert len(codes) > 20 and "Wait a minute" in caught.value.details()
    with Puppet(federation.address, "member", None, member.key) as member:
        assert member.next("welcome").credential
