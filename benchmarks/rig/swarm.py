"""Many light devices in one process. They connect with the agent's own code, and train nothing.

Each downloads what an agent would, and uploads a made-up update of the usual size.
"""

import asyncio
import contextlib
import hashlib
import logging
import resource
from collections.abc import AsyncIterator, Sequence
from typing import Any

import torch
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks.rig.fashion import SURVEY
from edge_agent.link.connection import AssignmentEndedError, Connection, GoneError
from edge_agent.link.session import Session
from potluck.codecs import int8, raw
from potluck.codecs.delta import frame_delta
from potluck.codecs.policy import Encoded, encode_parameters
from potluck.garbage import collect_seldom
from potluck.models.builtin import build_model
from potluck.models.layout import Layout
from potluck.transport.address import Address
from potluck.transport.protocol import CHUNK_BYTES
from potluck.transport.tokens import Token
from protos.v1 import device_pb2 as pb

DATA = {"local": "part"}
_SIGNING_IN = 32
_OFFER = pb.Offer(name=DATA["local"], samples=64, shape=(28, 28))


class Updates:
    """All share their large tensors, and differ in the last bias."""

    def __init__(self, model: dict[str, Any]) -> None:
        network = build_model(model["name"], model.get("args", {}), (1, 28, 28), 10)
        self._layout = layout = Layout.of(network)
        *shared, self._own = layout.names("parameter")
        noise = {name: 1e-4 * torch.randn(layout.entries[name].shape) for name in shared}
        self._shared = list(encode_parameters(noise, "auto", None, 0))
        weights = layout.read(network)
        self._shared += [Encoded(name, "none", raw.encode(weights[name])) for name in layout.names("buffer")]

    def make(self, version: int) -> bytes:
        tensors = [*self._shared, Encoded(self._own, "int8", int8.encode(1e-4 * torch.randn(10)))]
        return frame_delta(version, [(tensor, self._layout.entries[tensor.name].shape) for tensor in tensors])


class LightDevice:
    def __init__(self, name: str, address: str, invite: Token, updates: Updates) -> None:
        self._name, self._invite, self._updates = name, invite, updates
        self._key = Ed25519PrivateKey.generate()
        self._connection = Connection(Address.parse(address), invite.pin, self._key, self)
        self._running: asyncio.Task[None] | None = None
        self._work: dict[int, asyncio.Task[None]] = {}
        self._version = 0  # an agent builds that from the seed
        self.welcomed = asyncio.Event()

    def start(self) -> None:
        self._running = asyncio.create_task(self._connection.run(None))

    async def stop(self) -> None:
        tasks = [*self._work.values(), *filter(None, [self._running])]
        for task in tasks:
            task.cancel()
        for ending in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(ending, Exception):
                raise ending

    def hello(self) -> pb.Hello:
        return pb.Hello(
            name=self._name,
            invite_secret=self._invite.secret,
            hardware=pb.Hardware(accelerators=[pb.Accelerator(id="cpu", name="light")]),
            offers=[_OFFER],
            held_assignments=list(self._work),
        )

    def heartbeat(self) -> pb.Heartbeat:
        return pb.Heartbeat()

    def on_known(self, pin: bytes) -> None:
        """The invite has pinned the key already."""

    def on_reply(self, reply: pb.ConnectReply) -> None:
        if reply.HasField("welcome"):
            self.welcomed.set()
        if reply.HasField("describe"):
            self._connection.answer(pb.Description(id=reply.describe.id, survey=SURVEY.model_dump_json()))
        if reply.HasField("assignment") and (number := reply.assignment.id) not in self._work:
            self._work[number] = asyncio.create_task(self._take_part(reply.assignment))
            self._work[number].add_done_callback(lambda _: self._work.pop(number))

    async def _take_part(self, assignment: pb.Assignment) -> None:
        async def download(session: Session) -> None:
            plan = pb.CatchUpReply(deltas=[assignment.delta])
            if not (self._version and self._version + 1 == assignment.model_version):
                asked = pb.CatchUpRequest(assignment=assignment.id, have_version=self._version)
                plan = await session.stub.CatchUp(asked, metadata=session.metadata)
            for blob in [*[plan.snapshot] * plan.HasField("snapshot"), *plan.deltas]:
                request = pb.DownloadRequest(assignment=assignment.id, sha256=blob.sha256)
                async for _ in session.stub.Download(request, metadata=session.metadata):
                    self._connection.heard()
            self._version = assignment.model_version

        with contextlib.suppress(AssignmentEndedError, GoneError):
            await self._connection.call(download, lambda _: None)
            await self._upload(assignment, self._updates.make(assignment.model_version))

    async def _upload(self, assignment: pb.Assignment, update: bytes) -> None:
        async def chunks() -> AsyncIterator[pb.UploadRequest]:
            for start in range(0, len(update), CHUNK_BYTES):
                yield pb.UploadRequest(
                    header=None if start else header, chunk=update[start : start + CHUNK_BYTES]
                )

        header = pb.UploadHeader(
            assignment=assignment.id,
            update=pb.Blob(sha256=hashlib.sha256(update).digest(), size=len(update)),
            report=pb.Report(
                samples=64, trained=64, steps=1, completed=1, train_loss=1, model_hash=assignment.model_hash
            ),
        )

        async def upload(session: Session) -> None:
            await session.stub.Upload(chunks(), metadata=session.metadata)

        await self._connection.call(upload, lambda _: None)


async def start_all(devices: Sequence[LightDevice]) -> None:
    """Only so many sign in at once, since their handshakes share one process."""
    waiting = iter(devices)

    async def lane() -> None:
        for device in waiting:
            device.welcomed.clear()
            device.start()
            await device.welcomed.wait()

    await asyncio.gather(*(lane() for _ in range(_SIGNING_IN)))


@contextlib.asynccontextmanager
async def swarm(
    count: int, address: str, invite: str, model: dict[str, Any]
) -> AsyncIterator[list[LightDevice]]:
    """`invite` must be good for `count` uses."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    collect_seldom()
    logging.getLogger("edge_agent").setLevel(logging.ERROR)
    token, updates = Token.parse("invite", invite), Updates(model)
    devices = [LightDevice(f"light-{number}", address, token, updates) for number in range(count)]
    try:
        await start_all(devices)
        yield devices
    finally:
        await asyncio.gather(*(device.stop() for device in devices))
