"""Scores that devices take on their own data, and who may see a job's model."""

import contextlib

import grpc
import pytest

from benchmarks.rig.fashion import SURVEY
from benchmarks.rig.process import until
from benchmarks.rig.puppet import Puppet
from coordinator.registry.retention import KEPT_MASTERS
from potluck.codecs.delta import frame_delta
from protos.v1 import device_pb2 as pb
from tests import samples

OFFER = pb.Offer(name="own", samples=100, shape=(28, 28))


@contextlib.contextmanager
def pair(served, rounds, **round_settings):
    with contextlib.ExitStack() as stack:
        puppets = [
            stack.enter_context(Puppet(served.address, n, served.invite(), offers=[OFFER])) for n in "ab"
        ]
        settings = samples.job(rounds, round=round_settings, evaluate={"holdout": 0.2})
        served.await_online(2)
        job = served.submit({**settings, "data": {"local": "own"}})
        for puppet in puppets:
            puppet.send(
                description=pb.Description(id=puppet.next("describe").id, survey=SURVEY.model_dump_json())
            )
        yield job, *puppets


def score(puppet, accuracy, assignment=None):
    assignment = assignment or puppet.next("assignment")
    update = (
        frame_delta(assignment.model_version, []) if assignment.evaluate_only else samples.update(assignment)
    )
    puppet.upload(assignment, update, holdout=pb.Score(samples=20, loss=1, metrics={"accuracy": accuracy}))


def best_round(served, job):
    return int(served.client.download(f"jobs/{job}/model", served.folder / "m", best=True)["X-Potluck-Round"])


def test_a_score_by_fewer_devices_says_so_and_does_not_become_the_best(served):
    with pair(served, 3, min_devices=2, quorum=1.0) as (job, a, b):
        for accuracy in (0.1, 0.6):
            score(a, accuracy), score(b, accuracy)
        b.send(failure=pb.Failure(assignment=b.next("assignment").id, kind=pb.Failure.KIND_DECLINED))
        score(a, 1.0), score(a, 1.0)
        status = served.finish(job)
    assert best_round(served, job) == 1
    covers = [(r["scored_devices"], r["scored_samples"], r["short"]) for r in status["rounds"]]
    assert covers == [(2, 40, False), (1, 20, False), (1, 20, True)] and status["best_round"] == 1
    assert "fewer devices than min_devices; scored by 1 device on 20 samples" in served.cli("status").stdout


def test_the_best_model_is_there_after_a_late_score_has_changed_which_it_is(served):
    rounds = KEPT_MASTERS + 5
    with pair(served, rounds, quorum=1.0, max_staleness=20) as (job, a, b):
        score(a, 0.1), score(b, 0.1)
        late = b.next("assignment")
        b.close()
        while (assignment := a.next("assignment")).round < rounds:
            score(a, 0.1 if assignment.round == late.round else 0.5, assignment)
        with Puppet(served.address, "b", None, b.key, held_assignments=[late.id]) as back:
            back.next("welcome")
            score(back, 1.0, late), score(a, 0.5, assignment)
            until(lambda: served.status(job)["rounds_done"] == rounds)
    assert best_round(served, job) == late.model_version


def test_a_device_gets_the_model_of_no_job_that_it_has_not_helped(served):
    with (
        pair(served, 5, min_devices=2, quorum=1.0) as (job, a, b),
        Puppet(served.address, "c", served.invite()) as c,
    ):
        c.next("welcome")
        score(a, 0.1), score(b, 0.1)
        until(lambda: served.status(job)["rounds_done"])
        follow, wish = pb.FollowRequest(job=job), pb.CatchUpRequest(job=job, version=1)
        assert a.stub.Follow(follow, metadata=a.metadata).model_version == 1
        snapshot = a.stub.CatchUp(wish, metadata=a.metadata).snapshot
        assert not c.stub.Follow(follow, metadata=c.metadata).job
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            c.stub.CatchUp(wish, metadata=c.metadata)
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            list(c.stub.Download(pb.DownloadRequest(job=job, sha256=snapshot.sha256), metadata=c.metadata))
