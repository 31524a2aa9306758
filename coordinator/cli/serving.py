"""Commands that run a coordinator."""

import asyncio
import socket
from pathlib import Path
from typing import Annotated

import typer

from coordinator.cli.options import (
    DatabaseOption,
    HomeOption,
    IdentityOption,
    StoreOption,
    TokenOption,
    UrlOption,
)
from coordinator.listening import Options, Places
from potluck.client.http import Client
from potluck.coordinator_home import CoordinatorHome
from potluck.errors import PotluckError
from potluck.garbage import lasting_imports
from potluck.terminal import LOG_FORMAT, err, out, set_log_format, setting, split_commas
from potluck.transport.address import DEFAULT_PORT, Address
from potluck.transport.binding import bind
from protos.v1.worker_pb2 import Trust

_HTTP_PORT = 7451


def serve(
    listen: str | None = setting(
        "listen", None, f"HOST:PORT for devices. By default, port {DEFAULT_PORT} on every interface."
    ),
    http: str = setting("http", f"127.0.0.1:{_HTTP_PORT}", "HOST:PORT for you. Off loopback it uses TLS."),
    public_address: str | None = setting("public-address", None, "HOST[:PORT] to put in invites."),
    database: DatabaseOption = None,
    store: StoreOption = None,
    identity: IdentityOption = None,
    replace_key: bool = typer.Option(
        False,
        "--replace-key",
        help="Go on with another key than the devices trust. They must all join again.",
    ),
    share_shards: bool = setting("share-shards", False, "Let data caches fetch served shards from --http."),
    auto_approve: bool = setting("auto-approve", False, "Let in every device that reaches the port."),
    no_http_auth: bool = setting("no-http-auth", False, "Ask for no token. Loopback only."),
    allow_code: list[str] | None = typer.Option(
        None,
        metavar="PACKAGE",
        help="Let jobs name strategies and models in this installed package. Also POTLUCK_ALLOW_CODE.",
    ),
    allow_unsandboxed_models: bool = setting(
        "allow-unsandboxed-models", False, "Run TorchScript even where no sandbox works."
    ),
    allow_owner_code: bool = setting("allow-owner-code", False, "Run Flower apps' ServerApps, in a sandbox."),
    allow_unsandboxed_code: bool = setting(
        "allow-unsandboxed-code", False, "Run them even with no sandbox, or with the network."
    ),
    log_format: str = LOG_FORMAT,
    home: HomeOption = None,
) -> None:
    """Run the coordinator until Ctrl-C. Jobs go on from where they were."""
    set_log_format(log_format)
    everywhere = "[::]" if socket.has_dualstack_ipv6() else "0.0.0.0"
    options = Options(
        Address.parse(listen or everywhere),
        Address.parse(http, _HTTP_PORT),
        public_address,
        identity,
        replace_key,
        auto_approve,
        not no_http_auth,
        Trust(
            code=split_commas(allow_code, "allow-code"),
            unsandboxed_models=allow_unsandboxed_models,
            owner_code=allow_owner_code,
            unsandboxed_code=allow_unsandboxed_code,
        ),
        share_shards,
        Places(database or None, store or None),
    )
    if public_address:
        Address.parse(public_address)
    if no_http_auth and not options.http.is_loopback:
        raise PotluckError("--no-http-auth would let anyone run jobs. Drop it, or put --http on 127.0.0.1.")
    if options.listen.port == options.http.port != 0:
        raise PotluckError("--listen and --http have the same port. Give each its own.")
    state = CoordinatorHome(home)
    with state.occupied(), bind(options.http, "--http") as http_socket:
        bind(options.listen, "--listen").close()  # gRPC binds it, but would not say why it cannot
        (state.path / state.SERVER).unlink(missing_ok=True)
        with lasting_imports():
            from coordinator import server  # loads torch

        asyncio.run(server.serve(state, options, http_socket))


def identity(folder: Annotated[Path, typer.Argument(help="What is in it already is kept.")]) -> None:
    """Make a folder for `serve --identity`, and print a standing invite for your own machines."""
    from coordinator.identity import Identity

    made = Identity.open(folder.absolute(), with_invite=True).standing_invite
    assert made
    err.print(f"The key and the owner's token are in {folder}. Keep them, and this invite, private.")
    out.print(made.reveal())


def health(home: HomeOption = None, url: UrlOption = None, token: TokenOption = None) -> None:
    """Exit with 0 if the coordinator answers, for health checks."""
    client = Client.find(home, url, token)
    out.print(client.get(f"{client.url}/healthz")["status"])
