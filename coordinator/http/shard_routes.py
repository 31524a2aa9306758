"""GET /shards/SHA256, for data caches. It needs no token: only a job's devices are told the hashes."""

import asyncio
import contextlib

from fastapi import APIRouter
from fastapi.responses import FileResponse

from coordinator.components import Components
from coordinator.storage.blobs import LostBlobError
from potluck.errors import NotFoundError

PREFIX = "/shards/"


def shard_routes(components: Components) -> APIRouter:
    router = APIRouter(tags=["caches"])

    @router.get(PREFIX + "{digest}", response_class=FileResponse)
    async def shard(digest: str) -> FileResponse:
        """A shard of training data of a job that has not ended. Only with `serve --share-shards`."""
        if components.options.share_shards and any(
            digest in r.shard_digests for r in components.models.states.runs.values()
        ):
            with contextlib.suppress(LostBlobError):  # the device then asks for it itself, and the job stops
                path = await asyncio.to_thread(components.store.path, digest)
                return FileResponse(path, media_type="application/octet-stream")
        raise NotFoundError("there is no such shard, or `coordinator serve` lacks --share-shards.")

    return router
