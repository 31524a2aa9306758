import contextlib
import hashlib

import grpc
import pytest
import safetensors.torch
import torch

from benchmarks.rig.puppet import Puppet
from potluck.codecs.delta import apply_delta, decode_delta
from potluck.models.weights import hash_weights
from protos.v1 import device_pb2 as pb
from tests import samples


@pytest.fixture
def puppets(served):
    with contextlib.ExitStack() as stack:
        yield lambda *names: [stack.enter_context(Puppet(served.address, n, served.invite())) for n in names]


def catch_up(puppet, assignment, have=None):
    return puppet.stub.CatchUp(
        pb.CatchUpRequest(assignment=assignment.id, have_version=have), metadata=puppet.metadata
    )


def test_repeated_upload_counts_once(served, puppets):
    a, b = puppets("a", "b")
    job = served.submit(samples.job(rounds=1, round=samples.everyone(2)))
    first, second = a.next("assignment"), b.next("assignment")
    before = safetensors.torch.load_file(served.export(job))
    assigned = a.assigned_samples(first)
    for value in (0.001, 0.001, 0.005):
        a.upload(first, samples.update(first, value), samples=assigned)
    b.upload(second, samples.update(second, 0.003))
    assert served.finish(job)["rounds"][0]["devices"] == 2
    after = safetensors.torch.load_file(served.export(job))
    assert torch.allclose(after["1.weight"] - before["1.weight"], torch.tensor(0.002), atol=1e-5)


def test_a_device_catches_up_by_whichever_is_smaller(served, puppets):
    (puppet,) = puppets("a")
    served.submit(samples.job(rounds=9, compression={"codec": "int8"}))
    first = puppet.next("assignment")
    replica = safetensors.torch.load(puppet.download(first, catch_up(puppet, first).snapshot.sha256))
    assignment = first
    for _ in range(2):
        puppet.upload(assignment, samples.update(assignment, noise=True))
        assignment = puppet.next("assignment")
    for version, blob in enumerate(catch_up(puppet, assignment, have=0).deltas):
        apply_delta(
            samples.LAYOUT,
            replica,
            decode_delta(samples.LAYOUT, puppet.download(assignment, blob.sha256), version),
        )
    assert hash_weights(replica) == assignment.model_hash != first.model_hash
    for _ in range(4):  # six dense deltas outweigh a snapshot
        puppet.upload(assignment, samples.update(assignment, noise=True))
        assignment = puppet.next("assignment")
    assert (
        catch_up(puppet, assignment, have=0).snapshot.size
        and len(catch_up(puppet, assignment, have=5).deltas) == 1
    )


def test_a_device_reaches_only_its_own_assignment_and_shards(served, puppets):
    a, b = puppets("a", "b")
    job = served.submit(samples.job(round=samples.everyone(2)))
    mine, theirs = a.next("assignment"), b.next("assignment")
    shards = pb.Manifest.FromString(a.download(mine, mine.manifest.sha256)).shards
    assert sorted([*mine.shards, *theirs.shards]) == list(range(len(shards)))
    blob = shards[mine.shards[0]].blob
    whole = a.download(mine, blob.sha256)
    assert (
        hashlib.sha256(whole).digest() == blob.sha256
        and a.download(mine, blob.sha256, offset=99) == whole[99:]
    )
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        b.download(theirs, blob.sha256)
    with pytest.raises(grpc.RpcError, match="FAILED_PRECONDITION"):
        b.download(mine, blob.sha256)
    b.upload(mine, samples.update(mine), samples=1)
    assert [row["outcome"] for row in served.assignments(job, 1)] == ["working", "working"]


def test_a_round_closes_at_its_deadline_though_no_message_comes(served, puppets):
    a, _silent = puppets("a", "silent")
    job = served.submit(samples.job(rounds=1, round=samples.everyone(2, deadline=1)))
    assignment = a.next("assignment")
    a.upload(assignment, samples.update(assignment))
    assert [round_["devices"] for round_ in served.finish(job)["rounds"]] == [1]
