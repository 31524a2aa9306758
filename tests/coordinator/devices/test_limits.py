import contextlib
import queue
import threading

import grpc
import pytest

from benchmarks.rig.process import until
from benchmarks.rig.puppet import Puppet
from coordinator.devices.stream import MAX_SIGN_INS
from coordinator.devices.updates import MAX_UPLOADS
from potluck.transport.protocol import MAX_SLOTS, MESSAGE_BYTES
from protos.v1 import device_pb2 as pb
from tests import samples


def held_open(done, *first):
    yield from first
    done.wait()


@pytest.fixture
def done():
    event = threading.Event()
    yield event
    event.set()


def test_an_oversized_message_or_description_is_refused(served):
    with Puppet(served.address, "wordy", served.invite(), features=["x" * 300_000]) as puppet:
        with pytest.raises(grpc.RpcError, match="262144 bytes"):
            puppet.next("welcome")
        with pytest.raises(grpc.RpcError, match="larger than max"):
            puppet.stub.UploadOffset(pb.UploadOffsetRequest(sha256=bytes(MESSAGE_BYTES)))


def test_one_upload_too_many_is_told_to_try_again(served, done):
    hardware, count = (
        pb.Hardware(accelerators=[pb.Accelerator(id="cpu")] * MAX_SLOTS),
        MAX_UPLOADS // MAX_SLOTS + 1,
    )
    with contextlib.ExitStack() as stack:
        puppets = [
            stack.enter_context(Puppet(served.address, "many", served.invite(), hardware=hardware))
            for _ in range(count)
        ]
        served.submit(samples.job(round=samples.everyone(count * MAX_SLOTS)))
        work = [(puppet, puppet.next("assignment")) for puppet in puppets for _ in range(MAX_SLOTS)]
        stalled = []
        for puppet, assignment in work[:MAX_UPLOADS]:
            header = pb.UploadHeader(assignment=assignment.id, update=pb.Blob(sha256=bytes(32), size=99))
            stalled.append(
                puppet.stub.Upload.future(
                    held_open(done, pb.UploadRequest(header=header)), metadata=puppet.metadata
                )
            )
        until(lambda: len(list((served.home / "blobs" / "incoming").iterdir())) == MAX_UPLOADS)
        puppet, assignment = work[-1]
        with pytest.raises(grpc.RpcError, match="64 uploads are running"):
            puppet.upload(assignment, samples.update(assignment))


def test_one_sign_in_too_many_is_told_to_try_again(served, done):
    with Puppet(served.address, "crowd", served.invite()) as puppet:
        puppet.next("welcome")
        endings = queue.Queue()
        calls = [puppet.stub.Connect(held_open(done)) for _ in range(MAX_SIGN_INS + 1)]
        for call in calls:
            call.add_done_callback(endings.put)
        assert "512 devices are signing in" in endings.get(timeout=60).details()
