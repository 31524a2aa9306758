"""The HTTP API: who may call it, and how it reports errors."""

import asyncio
import contextlib
import itertools
import secrets
from collections.abc import Iterator

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPBearer
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from coordinator.components import Components
from coordinator.housekeeping import save_all
from coordinator.http.fleet_routes import fleet_routes
from coordinator.http.job_routes import job_routes
from coordinator.http.metrics import metrics_routes
from coordinator.http.plain_routes import plain_routes
from coordinator.http.prediction_routes import prediction_routes
from coordinator.http.shard_routes import PREFIX, shard_routes
from coordinator.http.sweep_routes import sweep_routes
from coordinator.storage import backup, outages
from potluck import __version__
from potluck.errors import NotFoundError, PotluckError, StorageError
from potluck.transport.address import Address, is_loopback_url

_OPEN_PATHS = ("/healthz", "/v1/openapi.json", "/metrics")
# Longer than clients keep an idle connection (httpx: 5 s). A request that is sent just as we close is lost.
_KEEP_ALIVE_SECONDS = 75


class Gate:
    """Decides before any of a request's body is read."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["path"] in _OPEN_PATHS or scope["path"].startswith(PREFIX)
        refusal = None if is_open else self._refusal(Request(scope))
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, request: Request) -> JSONResponse | None:
        headers = request.headers
        if self._token is None:
            # A web page can make a browser call loopback, but cannot forge these two headers.
            origin = f"http://{headers.get('host', '')}"
            if is_loopback_url(origin) and headers.get("origin", origin) == origin:
                return None
            return JSONResponse({"detail": "with --no-http-auth, a foreign Host or Origin is refused."}, 403)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and secrets.compare_digest(
            token.strip().encode(), self._token.encode()
        ):
            return None
        detail = "the token is missing or wrong. It is in identity/owner.token, in the coordinator's home."
        return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})


def _failure(_request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        return JSONResponse({"detail": f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}."}, 422)
    if outages.may_pass(error):
        return JSONResponse(
            {"detail": str(error) if isinstance(error, StorageError) else outages.describe(error)}, 507
        )
    if isinstance(error, OSError):
        raise error
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, NotFoundError) else 400)


class OwnerServer(uvicorn.Server):
    def __init__(self, components: Components, advertised: Address, *, authenticate: bool, tls: bool) -> None:
        # The pages that show the OpenAPI document load scripts from other sites, so they are off.
        app = FastAPI(
            title="Potluck", version=__version__, openapi_url=_OPEN_PATHS[1], docs_url=None, redoc_url=None
        )
        app.add_middleware(Gate, token=components.identity.owner.reveal() if authenticate else None)
        for kind in (PotluckError, OSError, RequestValidationError, ClientDisconnect):
            app.add_exception_handler(kind, _failure)
        bearer = [Depends(HTTPBearer(auto_error=False))]  # for the document
        app.include_router(plain_routes(components), dependencies=bearer)
        app.include_router(metrics_routes(components))
        app.include_router(shard_routes(components))
        v1 = APIRouter(prefix="/v1", dependencies=bearer)
        v1.include_router(job_routes(components))
        v1.include_router(prediction_routes(components))
        v1.include_router(sweep_routes(components))
        v1.include_router(fleet_routes(components, advertised))

        @v1.get("/backup", response_class=StreamingResponse)
        async def download_backup(partial: bool = False) -> StreamingResponse:
            """A tar archive for `coordinator restore`. If a job has lost a blob, it takes `partial`."""
            await save_all(components, earlier_too=True)
            chunks = backup.archive(
                components.registry,
                components.store,
                components.identity.pem_file.parent,
                components.home.scratch,
                partial,
            )
            first = await asyncio.to_thread(next, chunks)  # a failure so far can still be told as one
            return StreamingResponse(itertools.chain([first], chunks), media_type="application/x-tar")

        app.include_router(v1)

        @app.get("/healthz")
        async def healthz() -> dict[str, str]:
            return {"status": "ok"}

        certificate = str(components.identity.pem_file) if tls else None
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            ssl_certfile=certificate,
            log_config=None,
            access_log=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=2,
        )
        super().__init__(config)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the coordinator stops its parts in its own order
