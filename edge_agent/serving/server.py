"""`edge-agent serve`: the routes, and the HTTP server that runs them."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from pathlib import Path
from typing import Awaitable, Callable, Iterator

import uvicorn
from prometheus_client import generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from edge_agent.serving import completions, open_inference
from edge_agent.serving.exchange import refusal
from edge_agent.serving.gate import Gate
from edge_agent.serving.model import NAME
from edge_agent.serving.service import Service
from edge_agent.serving.swapping import NewestModel

_PAGE = {"/": ("page.html", "text/html"), "/page.js": ("page.js", "text/javascript")}
_POLICY = "default-src 'self'; style-src 'unsafe-inline'; img-src blob: data:; frame-ancestors 'none'"
_IDLE_SECONDS = 75  # longer than clients keep a connection, or one would be closed just as it is used
_STOPPING_SECONDS = 5


def application(service: Service, token: str | None) -> ASGIApp:
    files = {
        path: (Path(__file__).with_name(name).read_bytes(), kind) for path, (name, kind) in _PAGE.items()
    }

    async def page(request: Request) -> Response:
        content, kind = files[request.scope["path"]]
        return Response(content, headers={"Content-Security-Policy": _POLICY}, media_type=kind)

    async def metrics(_request: Request) -> Response:
        return Response(generate_latest(service.metrics.registry), media_type="text/plain; version=0.0.4")

    async def no_route(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        problem = (
            f"{error.detail.lower()}. GET /v2/models/{NAME} describes the model, and its /infer takes POST."
        )
        return refusal(request.scope, error.status_code, problem)

    routes = [*open_inference.routes(service), *completions.routes(service), Route("/metrics", metrics)]
    app = Starlette(
        routes=routes + [Route(path, page) for path in files], exception_handlers={HTTPException: no_route}
    )
    return Gate(app, token, {*files, *open_inference.HEALTH})


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn would raise them again, and a stop that was asked for is no failure


async def serve(
    newest: NewestModel,
    listener: socket.socket,
    token: str | None,
    largest_batch: int,
    largest_request: int,
    until: Callable[[], Awaitable[object]],
) -> None:
    """Once `until` returns, requests that have begun get a few seconds more."""
    service = Service(newest, largest_batch, largest_request)
    config = uvicorn.Config(
        application(service, token),
        http="h11",  # httptools, where it is installed, has no limit on the size of headers
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_STOPPING_SECONDS,
    )
    server = _Server(config)
    tasks = [asyncio.ensure_future(work) for work in (server.serve([listener]), service.run())]
    stopping = asyncio.ensure_future(until())
    ended, _ = await asyncio.wait([*tasks, stopping], return_when=asyncio.FIRST_COMPLETED)
    server.should_exit = True
    await tasks[0]
    for task in ended:
        task.result()
