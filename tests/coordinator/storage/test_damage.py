"""Bytes change on the coordinator's disk."""

import contextlib
import hashlib

import grpc
import pytest
import torch

from benchmarks.rig.process import until
from benchmarks.rig.puppet import Puppet
from coordinator.registry import Registry
from potluck.codecs.delta import encode_delta
from potluck.errors import PotluckError
from protos.v1 import device_pb2 as pb
from tests import samples
from tests.homes.released import flip_a_bit, unpack


def checkpoint(served, job, number):
    with contextlib.closing(Registry(served.home / "registry.db", read_only=True)) as registry:
        return registry.rounds.checkpoint(job, number)


def play(puppet, value):
    assignment = puppet.next("assignment")
    puppet.upload(assignment, update := samples.update(assignment, value))
    return update


def stopped_for_damage(served, job, *words):
    status = served.finish(job)
    assert (status["state"], status["code"]) == ("failed", "damaged")
    assert all(word in status["reason"] for word in (*words, "backup", "coordinator resume")), status[
        "reason"
    ]


def test_a_damaged_model_is_neither_trained_on_nor_exported_and_can_be_put_back(served):
    with Puppet(served.address, "model", served.invite()) as puppet:
        job = served.submit(samples.job(2), rounds=1)
        play(puppet, 0.001)
        served.finish(job)
        whole = (
            master := served.home / "blobs" / until(lambda: checkpoint(served, job, 1).master)
        ).read_bytes()
        flip_a_bit(master)
        with pytest.raises(PotluckError, match="the model of round 1"):
            served.export(job)
        with pytest.raises(PotluckError, match=master.name):
            served.client.download("backup", served.folder / "backup.tar")
        served.client.post(f"jobs/{job}/resume")
        play(puppet, 0.002)
        stopped_for_damage(served, job, str(master), "--round 0")

        master.write_bytes(whole)
        served.client.post(f"jobs/{job}/resume")
        play(puppet, 0.002)
        assert served.finish(job)["state"] == "finished"


@pytest.mark.slow
def test_a_model_that_was_damaged_while_the_coordinator_was_stopped_is_found_at_its_start(federation):
    job = unpack(federation.folder)["job"]
    Registry(federation.home / "registry.db").close()
    flip_a_bit(federation.home / "blobs" / checkpoint(federation, job, 2).master)
    stopped_for_damage(federation.serve(), job, "the model of round 2")
    assert federation.client.post(f"jobs/{job}/cancel")["state"] == "cancelled"
    federation.cli("backup", federation.folder / "backup.tar").check_returncode()


@pytest.mark.parametrize("spoil", [flip_a_bit, lambda path: path.unlink()], ids=["damaged", "missing"])
def test_a_lost_shard_stops_its_job_and_blames_no_device(served, spoil):
    with Puppet(served.address, name := f"shard {id(spoil)}", served.invite()) as puppet:
        job, assignment = served.submit(samples.job(seed=id(spoil))), puppet.next("assignment")
        shard = pb.Manifest.FromString(puppet.download(assignment, assignment.manifest.sha256)).shards[0].blob
        spoil(served.home / "blobs" / shard.sha256.hex())
        with pytest.raises(grpc.RpcError):
            puppet.download(assignment, shard.sha256)
        stopped_for_damage(served, job, "a shard of the training data")
    assert [row["outcome"] for row in served.assignments(job, 1)] == ["cancelled"]
    assert served.devices()[name]["completion_rate"] is None


def test_a_damaged_update_is_left_out_and_a_damaged_delta_gives_way_to_the_snapshot(served):
    with (
        Puppet(served.address, "first", served.invite()) as first,
        Puppet(served.address, "second", served.invite()) as second,
    ):
        job = served.submit(samples.job(2, round=samples.everyone(2)))
        flip_a_bit(served.home / "blobs" / hashlib.sha256(play(first, 0.003)).hexdigest())
        play(second, 0.004)
        assert first.next("outcome").outcome == "cancelled"
        delta = until(lambda: checkpoint(served, job, 1)).delta
        flip_a_bit(served.home / "blobs" / delta)
        with pytest.raises(grpc.RpcError) as caught:
            second.download(second.next("assignment"), bytes.fromhex(delta))
        assert caught.value.code() == grpc.StatusCode.NOT_FOUND and served.status(job)["state"] == "running"


def small_updates(puppet, rounds):
    """So that they stay in the log. Gives the last one's hash."""
    for _ in range(rounds):
        assignment = puppet.next("assignment")
        changes = {"3.bias": torch.full((10,), 0.001 * assignment.round)}
        puppet.upload(
            assignment, update := encode_delta(samples.LAYOUT, changes, assignment.model_version, "none")
        )
    return hashlib.sha256(update).hexdigest()


@pytest.mark.slow
def test_a_killed_server_replays_its_log_to_the_same_bits_or_names_the_update_that_is_damaged(federation):
    with Puppet(federation.serve().address, "first", federation.invite()) as puppet:
        job = federation.submit(
            samples.job(19, strategy={"name": "FedAvgM", "args": {"server_momentum": 0.5}})
        )
        logged = federation.home / "blobs" / small_updates(puppet, 3)
        second = federation.export(job, round=2).read_bytes()
        small_updates(puppet, 6)
        puppet.next("assignment")
        before = federation.export(job).read_bytes()
        federation.server.kill()
    assert checkpoint(federation, job, 3).master is None
    whole = logged.read_bytes()
    flip_a_bit(logged)
    stopped_for_damage(federation.serve(), job, "an update of round 3", "--round 2")
    assert federation.export(job, round=2).read_bytes() == second
    logged.write_bytes(whole)
    assert federation.export(job).read_bytes() == before


def test_damage_to_the_log_of_a_running_job_is_mended_from_memory(served):
    with Puppet(served.address, "mended", served.invite()) as puppet:
        job = served.submit(samples.job(9))
        small_updates(puppet, 2)
        assignment = puppet.next("assignment")
        flip_a_bit(served.home / "blobs" / assignment.delta.sha256.hex())
        with pytest.raises(grpc.RpcError):
            puppet.download(assignment, assignment.delta.sha256)
        plan = puppet.stub.CatchUp(pb.CatchUpRequest(assignment=assignment.id), metadata=puppet.metadata)
        assert (plan.snapshot_version, len(plan.deltas), served.status(job)["state"]) == (2, 0, "running")


def test_a_damaged_whole_state_of_a_running_job_is_written_again_from_memory(served):
    with Puppet(served.address, "whole", served.invite()) as puppet:
        job = served.submit(samples.job(9))
        play(puppet, 0.001)  # as large as the model, so a whole state follows
        assignment, digest = puppet.next("assignment"), until(lambda: checkpoint(served, job, 1).published)
        flip_a_bit(served.home / "blobs" / digest)
        with pytest.raises(grpc.RpcError):
            puppet.download(assignment, bytes.fromhex(digest))
        assert hashlib.sha256(puppet.download(assignment, bytes.fromhex(digest))).hexdigest() == digest
        assert served.status(job)["state"] == "running"
