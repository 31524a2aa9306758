"""The gRPC service that agents call."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from coordinator.devices.downloads import Downloads
from coordinator.devices.links import Link, Links, Refusal
from coordinator.devices.stream import Streams
from coordinator.devices.updates import Updates
from coordinator.identity import Identity
from coordinator.storage import outages
from potluck.errors import StorageError
from potluck.transport import protocol
from potluck.transport.address import Address
from protos.v1 import device_pb2, device_pb2_grpc

Context = grpc.aio.ServicerContext[Any, Any]


class DeviceService(device_pb2_grpc.CoordinatorServicer):
    def __init__(
        self, links: Links, streams: Streams, downloads: Downloads, updates: Updates, trouble: outages.Storage
    ) -> None:
        self._links, self._streams, self._downloads, self._updates = links, streams, downloads, updates
        self._storage = trouble

    async def Connect(self, _requests: object, context: Context) -> None:
        async with self._refusing(context):
            await self._streams.serve(context)

    async def CatchUp(self, request: device_pb2.CatchUpRequest, context: Context) -> device_pb2.CatchUpReply:
        async with self._refusing(context):
            return await self._downloads.catch_up(self._caller(context), request)

    async def Download(self, request: device_pb2.DownloadRequest, context: Context) -> None:
        async with (
            self._refusing(context),
            contextlib.aclosing(self._downloads.download(self._caller(context), request)) as replies,
        ):
            async for reply in replies:
                await context.write(reply)

    async def UploadOffset(
        self, request: device_pb2.UploadOffsetRequest, context: Context
    ) -> device_pb2.UploadOffsetReply:
        async with self._refusing(context):
            return device_pb2.UploadOffsetReply(offset=self._updates.offset(self._caller(context), request))

    async def Upload(self, _requests: object, context: Context) -> device_pb2.UploadReply:
        async with self._refusing(context):
            await self._updates.upload(self._caller(context), context)
            return device_pb2.UploadReply()

    async def Follow(self, request: device_pb2.FollowRequest, context: Context) -> device_pb2.Assignment:
        async with self._refusing(context):
            return await self._downloads.follow(self._caller(context), request.job)

    async def AnswerSum(self, _requests: object, context: Context) -> device_pb2.AnswerSumReply:
        async with self._refusing(context):
            await self._updates.answer_sum(self._caller(context), context)
            return device_pb2.AnswerSumReply()

    def _caller(self, context: Context) -> Link:
        metadata: Any = context.invocation_metadata()
        return self._links.holder(dict(metadata or ()).get(protocol.CREDENTIAL, ""))

    @contextlib.asynccontextmanager
    async def _refusing(self, context: Context) -> AsyncIterator[None]:
        try:
            yield
        except Refusal as refusal:
            await context.abort(refusal.code, str(refusal), ((protocol.REFUSAL, "1"),))
        except grpc.aio.InternalError:
            # A write has failed on a cut link, just before gRPC would have cancelled the call for it.
            raise asyncio.CancelledError from None
        except (OSError, StorageError) as error:
            if not outages.may_pass(error):
                raise
            self._storage.note(error)
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, outages.describe(error))


def device_server(service: DeviceService, identity: Identity, listen: Address) -> tuple[grpc.aio.Server, int]:
    # Without so_reuseport = 0, a second server binds a busy port with no error.
    # The idle limit closes sockets whose streams we have given up on, and those that never open one.
    options = [("grpc.so_reuseport", 0), ("grpc.max_connection_idle_ms", 30_000), *protocol.MESSAGE_LIMITS]
    server = grpc.aio.server(options=options)
    device_pb2_grpc.add_CoordinatorServicer_to_server(service, server)
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    credentials = grpc.ssl_server_credentials([(identity.pem_file.read_bytes(), identity.certificate.pem)])
    return server, server.add_secure_port(str(listen), credentials)
