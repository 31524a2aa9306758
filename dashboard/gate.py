"""Who gets to the owner's dashboard. Pages, their socket, uploads and downloads all pass here."""

import contextlib
import hashlib
import secrets
from urllib.parse import parse_qs

from itsdangerous import TimestampSigner
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from dashboard import markup
from potluck.transport.address import is_loopback_url

HEALTH, SIGN_OUT = "/_stcore/health", "sign-out"
_SIGNED_IN_SECONDS = 7 * 86400
_LONGEST_FORM = 1000
_FORM = """<form method="post" class="login"><h1>Potluck</h1>{}
<label>Password
<input name="password" type="password" autocomplete="current-password" required autofocus></label>
<button>Sign in</button>
<p class="faint">The owner gets it from <code>coordinator dashboard --show-password</code>.</p></form>"""


class Gate:
    def __init__(self, app: ASGIApp, password: str | None) -> None:
        self._app, self._password = app, password
        self._signer = TimestampSigner(password) if password else None
        # Cookies take no notice of ports, and one machine may have the dashboards of two coordinators.
        self._cookie = f"potluck_{hashlib.sha256((password or '').encode()).hexdigest()[:6]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def unframed(message: Message) -> None:
            if message["type"] == "http.response.start":  # no other site may lay its page over our buttons
                message["headers"] = [*message.get("headers", ()), (b"x-frame-options", b"SAMEORIGIN")]
            await send(message)

        handler = self._app
        if scope["type"] == "websocket":
            visitor = HTTPConnection(scope)
            handler = self._app if self._is_ours(visitor) and self._admits(visitor) else WebSocketClose()
        elif scope["type"] == "http" and scope["path"] != HEALTH:
            handler = await self._answer(Request(scope, receive)) or self._app
        await handler(scope, receive, unframed)

    def _is_ours(self, visitor: HTTPConnection) -> bool:
        """Another site can make a browser call us, even under a name of its own, but cannot forge these."""
        host, origin = visitor.headers.get("host", ""), visitor.headers.get("origin")
        if origin not in (None, f"http://{host}", f"https://{host}"):
            return False
        return bool(self._signer) or is_loopback_url(f"http://{host}")

    def _admits(self, visitor: HTTPConnection) -> bool:
        return not self._signer or self._signer.validate(
            visitor.cookies.get(self._cookie, ""), _SIGNED_IN_SECONDS
        )

    async def _answer(self, request: Request) -> Response | None:
        """None lets it through."""
        if not self._is_ours(request):
            return PlainTextResponse(
                "This Host or Origin is refused. Behind a proxy, give the dashboard --login, "
                "and pass the Host header on.",
                403,
            )
        if request.scope["path"] == f"/{SIGN_OUT}":
            (response := RedirectResponse("./", 303)).delete_cookie(self._cookie)
            return response
        if self._admits(request):
            return None
        assert self._signer and self._password
        if request.method != "POST":
            return _form("")
        if not secrets.compare_digest((await _typed(request)).encode(), self._password.encode()):
            return _form(markup.notice("bad", "That is not the password."))
        response = RedirectResponse(f"?{request.url.query}", 303)  # to the page that was asked for
        response.set_cookie(
            self._cookie,
            self._signer.sign("owner").decode(),
            _SIGNED_IN_SECONDS,
            httponly=True,
            secure=request.headers.get("origin", "").startswith("https:"),
        )
        return response


async def _typed(request: Request) -> str:
    body = b""
    with contextlib.suppress(ClientDisconnect):
        async for chunk in request.stream():
            if len(body := body + chunk) > _LONGEST_FORM:
                return ""
    return parse_qs(body.decode("latin-1")).get("password", [""])[0].strip().lower()


def _form(problem: str) -> Response:
    return HTMLResponse(markup.document(_FORM.format(problem)), 401, {"Cache-Control": "no-store"})
