"""One request to the model, from its body to its answer, its refusal, or its client's leaving."""

from __future__ import annotations

import asyncio
import json
import logging
import time
from typing import Any, Awaitable, Callable

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from edge_agent.serving.limits import RefusalError
from edge_agent.serving.service import Service
from potluck.errors import PotluckError

log = logging.getLogger(__name__)

_LEFT = 499  # as NGINX counts it
_KINDS = {401: "authentication_error", 500: "server_error", 503: "server_error"}


class Exchange:
    """As ASGI, so that the work and the room that it holds last exactly as long as the client stays."""

    def __init__(
        self,
        service: Service,
        protocol: str,
        answer: Callable[[Service, Request, bytes, Send], Awaitable[None]],
        largest: int | None = None,
    ) -> None:
        self._service, self._protocol, self._answer, self._largest = service, protocol, answer, largest

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, started, status, ended = Request(scope, receive), time.monotonic(), 0, False

        async def noting(message: Message) -> None:
            nonlocal status, ended
            status = message.get("status", status)
            ended = "body" in message and not message.get("more_body")
            await send(message)

        try:
            async with self._service.bodies.read(request, self._largest) as body:
                await _while_connected(self._answer(self._service, request, body, noting), receive)
        except ClientDisconnect:
            status = status if ended else _LEFT
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError):  # which only a stop does, and this task ends here
                error = RefusalError(503, "the server is stopping. Ask again when it is back.")
            elif not isinstance(error, PotluckError):
                log.exception("a request failed")
                error = RefusalError(500, "the server failed on this request. Its log says why.")
            streaming, status = bool(status), error.status if isinstance(error, RefusalError) else 400
            response = refusal(scope, status, str(error))
            if streaming:
                await send({"type": "http.response.body", "body": b"data: %s\n\n" % response.body})
            else:
                await response(scope, receive, send)
        self._service.metrics.requests.labels(self._protocol, status).inc()
        self._service.metrics.seconds.labels(self._protocol).observe(time.monotonic() - started)


def json_response(document: Any, status: int = 200) -> Response:
    """In ASCII, since a request's text may hold what UTF-8 cannot."""
    return Response(json.dumps(document), status, media_type="application/json")


def refusal(scope: Scope, status: int, message: str) -> Response:
    """In the form that the path's clients read."""
    openai = {"message": message, "type": _KINDS.get(status, "invalid_request_error"), "code": None}
    response = json_response({"error": openai if scope["path"].startswith("/v1/") else message}, status)
    response.headers.update({401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status, {}))
    return response


async def _while_connected(work: Awaitable[None], receive: Receive) -> None:
    """Once the body has been read, all that can still be received is the end of the connection."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        working.result()
    finally:
        working.cancel()
        leaving.cancel()
