"""Hands the agent's wheel to members and to those who hold an invite, whatever protocol they speak."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator
from typing import Any

import grpc
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from grpc import StatusCode

from coordinator.devices.links import Refusal
from coordinator.devices.throttle import Throttle
from coordinator.registry import Registry
from coordinator.release.wheel import NO_WHEEL, Wheel
from coordinator.states import Admission
from potluck.errors import StorageError
from potluck.transport import protocol
from protos.v1.release_pb2 import (
    Caller,
    DescribeWheelReply,
    DescribeWheelRequest,
    DownloadWheelReply,
    DownloadWheelRequest,
)
from protos.v1.release_pb2_grpc import ReleaseServicer

Context = grpc.aio.ServicerContext[Any, Any]

_ANOTHER_WHEEL = (
    "the coordinator has changed its version since this file was made. Ask the owner for a new file. "
    "Where the agent is installed already, `edge-agent upgrade` is enough."
)


class ReleaseService(ReleaseServicer):
    def __init__(self, wheel: Wheel | None, registry: Registry, pin: bytes) -> None:
        self._wheel, self._registry, self._pin = wheel, registry, pin
        self._throttle = Throttle()

    async def DescribeWheel(self, request: DescribeWheelRequest, context: Context) -> DescribeWheelReply:
        async with self._admitted(request.caller, context) as (wheel, invite_refusal):
            return DescribeWheelReply(
                version=wheel.version,
                file_name=wheel.file_name,
                sha256=wheel.sha256,
                invite_refusal=invite_refusal,
            )

    async def DownloadWheel(self, request: DownloadWheelRequest, context: Context) -> None:
        async with self._admitted(request.caller, context) as (wheel, _):
            if request.sha256 != wheel.sha256:
                raise Refusal(StatusCode.FAILED_PRECONDITION, _ANOTHER_WHEEL)
            for start in range(0, len(wheel.content), protocol.CHUNK_BYTES):
                chunk = wheel.content[start : start + protocol.CHUNK_BYTES]
                await context.write(DownloadWheelReply(data=chunk))

    @contextlib.asynccontextmanager
    async def _admitted(self, caller: Caller, context: Context) -> AsyncIterator[tuple[Wheel, str]]:
        host = context.peer().rpartition(":")[0]
        try:
            if self._throttle.exhausted(host):
                raise Refusal(StatusCode.RESOURCE_EXHAUSTED, "too many tries from here. Wait a minute.")
            check = self._check_member if caller.public_key else self._check_invite
            invite_refusal = await asyncio.to_thread(check, caller)
            if self._wheel is None:
                raise Refusal(StatusCode.FAILED_PRECONDITION, NO_WHEEL)
            yield self._wheel, invite_refusal or ""
        except Refusal as refusal:
            if refusal.code == StatusCode.PERMISSION_DENIED:
                self._throttle.count(host)
            await context.abort(refusal.code, str(refusal))
        except StorageError:
            await context.abort(StatusCode.RESOURCE_EXHAUSTED, "the coordinator has an outage. Try later.")
        except grpc.aio.InternalError:  # a write on a cut link
            raise asyncio.CancelledError from None

    def _check_invite(self, caller: Caller) -> str | None:
        """One that has been used still counts, so that its file can be run again. Says if it is spent."""
        digest = hashlib.sha256(caller.invite_secret).hexdigest()
        invite = next((row for row in self._registry.invites.all() if row.secret_hash == digest), None)
        if invite and invite.state == "valid":
            return None
        state = invite.state if invite else "not one that this coordinator made"
        refusal = f"the invite in this file is {state}. Ask the owner for a new file."
        if invite is None or invite.revoked or not invite.used:
            raise Refusal(StatusCode.PERMISSION_DENIED, refusal)
        return refusal

    def _check_member(self, caller: Caller) -> None:
        try:
            key = Ed25519PublicKey.from_public_bytes(caller.public_key)
            key.verify(caller.signature, protocol.release_text(self._pin))
        except (InvalidSignature, ValueError):
            raise Refusal(StatusCode.PERMISSION_DENIED, "the device's signature is wrong.") from None
        found = self._registry.devices.among([protocol.device_id(caller.public_key)])
        # A quarantined device may need the new version to be mended.
        if not any(device.admission in (Admission.APPROVED, Admission.QUARANTINED) for device in found):
            raise Refusal(
                StatusCode.PERMISSION_DENIED,
                "this device is not in the federation. Ask the owner to approve it, or for a new invite.",
            )
