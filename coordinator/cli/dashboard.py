"""`coordinator dashboard`."""

import contextlib
import os
import signal
import sys
import threading
import webbrowser
from typing import Annotated

import typer

from coordinator.cli.options import DatabaseOption, HomeOption, TokenOption, UrlOption
from coordinator.dashboard_setup import Setup, password_for
from potluck.coordinator_home import CoordinatorHome
from potluck.errors import PotluckError
from potluck.terminal import out, when_parent_ends
from potluck.transport.address import Address
from potluck.transport.binding import bind


def dashboard(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8501,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback asks for a password.")
    ] = "127.0.0.1",
    login: Annotated[bool, typer.Option("--login", help="Ask for the password on loopback too.")] = False,
    show_password: Annotated[bool, typer.Option("--show-password", help="Print it, and stop.")] = False,
    public: Annotated[
        bool, typer.Option("--public", help="Show only progress and credit, to anyone, with no login.")
    ] = False,
    browser: Annotated[bool, typer.Option(help="Open it in a browser, if this machine has a screen.")] = True,
    database: DatabaseOption = None,
    home: HomeOption = None,
    url: UrlOption = None,
    token: TokenOption = None,
) -> None:
    """Watch and steer jobs and devices in a browser, until Ctrl-C."""
    state = CoordinatorHome(home)
    if public and (login or show_password):
        raise PotluckError(
            "the public page has no login. Leave out --public, or --login and --show-password."
        )
    if show_password:
        out.print(password_for(state, token))
        return
    if database:
        from coordinator.registry import Registry  # loads SQLAlchemy

        Registry(database, read_only=True).close()  # a wrong URL is told here, and not to visitors
    asks = not public and (login or not Address(host, port).is_loopback)
    password = password_for(state, token) if asks else None
    owners = {} if public else {"url": url, "token": token, "password": password}
    Setup(home_path=state.path, database=database, **owners).install()
    import uvicorn

    with bind(Address(host, port), "--port or --host") as listener:
        app = "dashboard.public:application" if public else "dashboard.server:application"
        config = uvicorn.Config(app, factory=True, log_level="error", timeout_graceful_shutdown=2)
        config.load()
        address = Address(host, listener.getsockname()[1])
        link = f"http://{address._replace(host='localhost') if address.is_wildcard else address}"
        when_parent_ends(lambda: signal.raise_signal(signal.SIGTERM))
        # Uvicorn raises the signal again once it has stopped, and a stop that was asked for is no failure.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        out.print(f"The {'public page' if public else 'dashboard'} is at {link}")
        if asks:
            out.print("Its password is what `coordinator dashboard --show-password` prints.")
        if browser and (sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}):
            threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
