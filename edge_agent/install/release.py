"""Asks the coordinator for the agent's wheel. It works whatever protocols the two speak."""

from __future__ import annotations

import contextlib
import hashlib
import re
from pathlib import Path
from typing import Any, Iterator

import grpc
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from potluck.errors import PotluckError
from potluck.files import write_file
from potluck.text import printable
from potluck.transport import protocol
from potluck.transport.address import Address
from potluck.transport.pinning import SERVER_NAME, fetch_certificate
from protos.v1.release_pb2 import Caller, DescribeWheelReply, DescribeWheelRequest, DownloadWheelRequest
from protos.v1.release_pb2_grpc import ReleaseStub

_LARGEST_WHEEL = 100_000_000
_ANSWER_SECONDS, _DOWNLOAD_SECONDS = 30, 900


def as_member(key: Ed25519PrivateKey, pin: bytes) -> Caller:
    return Caller(
        public_key=key.public_key().public_bytes_raw(), signature=key.sign(protocol.release_text(pin))
    )


class Release:
    def __init__(self, address: Address, pin: bytes, caller: Caller) -> None:
        self._address, self._caller = address, caller
        self._certificate = fetch_certificate(address, pin)
        with self._calling() as stub:
            request = DescribeWheelRequest(caller=caller)
            self.wheel: DescribeWheelReply = stub.DescribeWheel(request, timeout=_ANSWER_SECONDS)

    def download(self, folder: Path) -> Path:
        if not re.fullmatch(r"potluck_train-[\w.+!]+-py3-none-any\.whl", self.wheel.file_name):
            raise PotluckError(
                f"{self._address} offers a file that is not the agent's wheel. Tell the owner."
            )
        content = bytearray()
        with self._calling() as stub:
            request = DownloadWheelRequest(caller=self._caller, sha256=self.wheel.sha256)
            for reply in stub.DownloadWheel(request, timeout=_DOWNLOAD_SECONDS):
                content += reply.data
                if len(content) > _LARGEST_WHEEL:
                    break
        if hashlib.sha256(content).digest() != self.wheel.sha256:
            raise PotluckError(f"the wheel from {self._address} does not have its hash. Try again.")
        write_file(path := folder / self.wheel.file_name, bytes(content), durable=False)
        return path

    @contextlib.contextmanager
    def _calling(self) -> Iterator[Any]:
        credentials = grpc.ssl_channel_credentials(self._certificate.pem)
        options = (("grpc.ssl_target_name_override", SERVER_NAME), *protocol.DIALLING)
        try:
            with grpc.secure_channel(f"dns:///{self._address}", credentials, options) as channel:
                yield ReleaseStub(channel)
        except grpc.RpcError as error:
            ours = "PERMISSION_DENIED", "FAILED_PRECONDITION", "RESOURCE_EXHAUSTED"
            if error.code().name in ours:
                raise PotluckError(printable(error.details() or "")) from None
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                raise PotluckError(
                    f"the coordinator at {self._address} is too old to hand out its agent. "
                    "Ask the owner to upgrade it."
                ) from None
            raise PotluckError(f"lost the connection to {self._address}. Try again.") from None
