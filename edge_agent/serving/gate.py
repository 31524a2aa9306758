"""Who may ask. That is decided before any of a request's body is read."""

from __future__ import annotations

import secrets
from typing import Collection

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from edge_agent.serving.exchange import refusal
from potluck.transport.address import is_loopback_url


class Gate:
    def __init__(self, app: ASGIApp, token: str | None, open_paths: Collection[str]) -> None:
        self._app, self._token, self._open_paths = app, token, open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, app = Headers(scope=scope), self._app
        if self._token is None:
            # Any web page can have a browser call loopback, but these two headers give it away.
            here = f"http://{headers.get('host', '')}"
            if not is_loopback_url(here) or headers.get("origin", here) != here:
                app = refusal(scope, 403, "a foreign Host or Origin needs a server that has a --token.")
        elif scope["path"] not in self._open_paths:
            given = headers.get("authorization", "").split()
            bearer = len(given) == 2 and given[0].lower() == "bearer"
            if not (bearer and secrets.compare_digest(given[1].encode(), self._token.encode())):
                app = refusal(
                    scope, 401, 'the token is missing or wrong. Send "Authorization: Bearer TOKEN".'
                )
        await app(scope, receive, send)
