"""A device that speaks the real protocol, and does only what it is told."""

import contextlib
import hashlib
import queue
import threading
from collections.abc import Iterator
from typing import Any, Self

import grpc
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks.rig.process import PATIENCE
from potluck.transport import protocol
from potluck.transport.address import Address
from potluck.transport.pinning import SERVER_NAME, fetch_certificate
from potluck.transport.tokens import Token
from protos.v1 import device_pb2 as pb
from protos.v1.device_pb2_grpc import CoordinatorStub


class Puppet:
    def __init__(
        self, address: str, name: str, invite: str | None, key: Ed25519PrivateKey | None = None, **hello: Any
    ) -> None:
        self.key, certificate = (
            key or Ed25519PrivateKey.generate(),
            fetch_certificate(Address.parse(address), None),
        )
        options = [("grpc.ssl_target_name_override", SERVER_NAME), ("grpc.use_local_subchannel_pool", 1)]
        options.append(("grpc.enable_http_proxy", 0))
        self.channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(certificate.pem), options)
        self.stub: Any = CoordinatorStub(self.channel)
        self._outgoing: queue.Queue[pb.ConnectRequest | None] = queue.Queue()
        self._incoming = {field.name: queue.Queue[Any]() for field in pb.ConnectReply.DESCRIPTOR.fields}
        self.metadata: tuple[tuple[str, str], ...] = ()
        self._stream = self.stub.Connect(self._requests())
        nonce = next(self._stream).challenge.nonce
        usual = {
            "protocol": protocol.REVISION,
            "name": name,
            "public_key": self.key.public_key().public_bytes_raw(),
            "signature": self.key.sign(protocol.signed_text(nonce, certificate.pin)),
            "invite_secret": Token.parse("invite", invite).secret if invite else b"",
            "hardware": pb.Hardware(accelerators=[pb.Accelerator(id="cpu", name="puppet")]),
        }
        self.send(hello=pb.Hello(**{**usual, **hello}))
        threading.Thread(target=self._listen, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._outgoing.put(None)
        self.channel.close()

    def send(self, **message: Any) -> None:
        self._outgoing.put(pb.ConnectRequest(**message))

    def next(self, kind: str, patience: float = PATIENCE) -> Any:
        """The next message of that kind. Once the stream has ended, this raises the reason."""
        message = self._incoming[kind].get(timeout=patience)
        if isinstance(message, Exception):
            self._incoming[kind].put(message)
            raise message
        return message

    def download(self, assignment: pb.Assignment, sha256: bytes, offset: int = 0) -> bytes:
        request = pb.DownloadRequest(assignment=assignment.id, sha256=sha256, offset=offset)
        return b"".join(reply.chunk for reply in self.stub.Download(request, metadata=self.metadata))

    def assigned_samples(self, assignment: pb.Assignment) -> int:
        shards = pb.Manifest.FromString(self.download(assignment, assignment.manifest.sha256)).shards
        return sum(shards[index].samples for index in assignment.shards)

    def upload(self, assignment: pb.Assignment, update: bytes, **report: Any) -> None:
        samples = self.assigned_samples(assignment) if assignment.shards and "samples" not in report else 100
        usual = {"samples": samples, "trained": 100, "steps": 2, "completed": 1, "train_loss": 1}
        header = pb.UploadHeader(
            assignment=assignment.id,
            update=pb.Blob(sha256=hashlib.sha256(update).digest(), size=len(update)),
            report=pb.Report(**{**usual, "model_hash": assignment.model_hash, **report}),
        )
        size = protocol.CHUNK_BYTES
        requests = [
            pb.UploadRequest(chunk=update[start : start + size]) for start in range(0, len(update), size)
        ]
        requests[0].header.CopyFrom(header)
        self.stub.Upload(iter(requests), metadata=self.metadata)

    def _requests(self) -> Iterator[pb.ConnectRequest]:
        while True:
            request: pb.ConnectRequest | None = pb.ConnectRequest(heartbeat=pb.Heartbeat())
            with contextlib.suppress(queue.Empty):
                request = self._outgoing.get(timeout=protocol.HEARTBEAT_SECONDS)
            if request is None:
                return
            yield request

    def _listen(self) -> None:
        ending: Exception = EOFError("the stream has ended")
        try:
            for reply in self._stream:
                if reply.HasField("welcome"):
                    self.metadata = ((protocol.CREDENTIAL, reply.welcome.credential),)
                kind = reply.WhichOneof("kind")
                self._incoming[kind].put(getattr(reply, kind))
        except grpc.RpcError as error:
            ending = error
        for waiting in self._incoming.values():
            waiting.put(ending)
