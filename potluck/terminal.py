"""What the two commands share: output, logs, errors and stopping."""

from __future__ import annotations

import asyncio
import io
import json
import logging
import os
import re
import signal
import sys
import threading
import time
from datetime import datetime, timezone
from typing import Any, BinaryIO, Callable

import typer
from rich.console import Console
from rich.text import Text

from potluck import __version__
from potluck.errors import PotluckError, in_plain_words
from potluck.standard_input import take_input
from potluck.text import printable

# A parent sets this and keeps our standard input open. Then we stop with it, even if it is killed.
EXIT_WITH_INPUT = "_POTLUCK_EXIT_WITH_INPUT"

# Markup is off, so that a device called "[red]" is shown as it is.
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def new_app(summary: str) -> typer.Typer:
    app = typer.Typer(
        help=summary, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )

    @app.callback()
    def _root(
        version: bool = typer.Option(
            False, "--version", is_eager=True, callback=_version, help="Show the version."
        ),
    ) -> None:
        pass

    return app


def _version(asked: bool) -> None:
    if asked:
        out.print(f"potluck {__version__}")
        raise typer.Exit


def setting(name: str, default: Any, description: str, **more: Any) -> Any:
    """An option that POTLUCK_<NAME> can set too."""
    variable = "POTLUCK_" + name.upper().replace("-", "_")
    return typer.Option(default, f"--{name}", envvar=variable, help=description, **more)


def split_commas(values: list[str] | None, name: str) -> list[str]:
    """A repeated option, or else its variable. Typer would split the variable at spaces."""
    variable = os.environ.get("POTLUCK_" + name.upper().replace("-", "_"), "")
    return values or [value.strip() for value in variable.split(",") if value.strip()]


def run(app: typer.Typer) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may hold what the terminal's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(level=logging.WARNING, format="%(message)s", handlers=[_Lines()])
    for package in ("potluck", "coordinator", "edge_agent"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        app()
    except (PotluckError, OSError) as error:
        message = in_plain_words(error)
        if err.quiet:  # the log is JSON
            logging.getLogger("potluck").error("%s", message)
        err.print(Text.assemble(("error: ", "bold red"), message))
        sys.exit(1)


def print_output(output: bytes, last_lines: int | None = None) -> None:
    """Of a script. A progress bar shows as it would on a terminal, but nothing can drive one."""
    lines = output.decode(errors="replace").replace("\r\n", "\n").rstrip("\n").split("\n")
    for line in lines[-(last_lines or 0) :]:
        last = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", line).rpartition("\r")[2].expandtabs()
        out.print(printable(f"|{last}", 10_000)[1:])


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


def warn(message: str) -> None:
    err.print(Text.assemble(("warning: ", "bold yellow"), message))


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = ("warning: ", "bold yellow") if record.levelno >= logging.WARNING else ""
        try:
            err.print(Text.assemble((time.strftime("%H:%M:%S "), "dim"), level, self.format(record)))
        except OSError:  # a log on a full disk must not stop the work
            self.handleError(record)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        return json.dumps(
            {**entry, **({"traceback": self.formatException(record.exc_info)} if record.exc_info else {})}
        )


def set_log_format(name: str) -> None:
    if name not in ("text", "json"):
        raise PotluckError(f'--log-format takes text or json, not "{name}".')
    if name == "json":
        handler = logging.StreamHandler()
        handler.setFormatter(_JsonLines())
        logging.getLogger().handlers = [handler]
        logging.captureWarnings(True)
        err.quiet = True


LOG_FORMAT = setting("log-format", "text", "text, or json for one object on each line.")


def when_parent_ends(stop: Callable[[], object]) -> None:
    def await_end_of(pipe: BinaryIO) -> None:
        while os.read(pipe.fileno(), 1024):
            pass
        stop()

    if os.environ.get(EXIT_WITH_INPUT):
        threading.Thread(target=await_end_of, args=(take_input(),), daemon=True).start()


def stop_signal() -> asyncio.Event:
    """Set by Ctrl-C or SIGTERM."""
    loop, event = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        try:
            loop.add_signal_handler(number, event.set)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(event.set))
    when_parent_ends(lambda: loop.call_soon_threadsafe(event.set))
    return event
