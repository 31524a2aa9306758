"""The live status line. Off a terminal there are only the log's lines."""

from __future__ import annotations

import contextlib
from typing import Callable, Iterator

from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from potluck.terminal import err


@contextlib.contextmanager
def status_line(describe: Callable[[], str]) -> Iterator[Callable[[], None]]:
    """Gives the function that redraws it."""
    spinner = Spinner("dots")
    if not err.is_terminal:
        yield lambda: None
        return
    with Live(spinner, console=err, transient=True, auto_refresh=False) as live:

        def redraw() -> None:
            spinner.update(text=Text(describe()))
            live.refresh()

        yield redraw
