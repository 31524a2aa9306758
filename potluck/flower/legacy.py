"""Takes the timing of threads out of Flower's legacy server, so that a run of it can be repeated."""

from __future__ import annotations

import threading
import time
from typing import Any, Callable

from flwr.server import server
from flwr.server.compat import app_utils

_POLL_SECONDS = 0.2


def make_repeatable() -> None:
    follow_nodes = app_utils._update_client_manager

    def without_polling(grid: Any, manager: Any, _stop: threading.Event, ready: threading.Event) -> None:
        """Flower also looks at the nodes whenever a strategy does, which is enough."""

        def wait_for(num_clients: int, timeout: float = 86400) -> bool:
            end = time.monotonic() + timeout
            while not (enough := manager.num_available() >= num_clients) and time.monotonic() < end:
                time.sleep(_POLL_SECONDS)
            return bool(enough)

        manager.wait_for = wait_for
        (stopped := threading.Event()).set()
        follow_nodes(grid, manager, stopped, ready)

    app_utils._update_client_manager = without_polling  # type: ignore[assignment]
    server.fit_clients = _in_order(server.fit_clients)
    server.evaluate_clients = _in_order(server.evaluate_clients)


def _in_order(ask_all: Callable[..., Any]) -> Callable[..., Any]:
    def ask(client_instructions: list[Any], max_workers: int | None, *args: Any, **kwargs: Any) -> Any:
        """All at once, where Flower would ask only a few more than the coordinator has cores."""
        workers = max_workers or max(1, len(client_instructions))
        results, failures = ask_all(client_instructions, workers, *args, **kwargs)
        places = {client.cid: place for place, (client, _) in enumerate(client_instructions)}
        return sorted(results, key=lambda result: places[result[0].cid]), failures

    return ask
