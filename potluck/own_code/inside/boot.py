"""The start of a script's process. It shuts itself in, and only then loads anything of the job's."""

from __future__ import annotations

import contextlib
import importlib
import os
import runpy
import site
import sys
from pathlib import Path
from typing import Any

from potluck.own_code.inside import raising
from potluck.sandbox.channel import Channel
from potluck.sandbox.confinement import Confinement, shut_in
from potluck.sandbox.supervisor import supervise


def main() -> None:
    channel = Channel(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what the script prints must not enter the pipe
    start = channel.receive()[0]
    confinement, script = Confinement(**start["confinement"]), Path(start["script"])
    if confinement.kind != "bubblewrap":  # which ends all that it has started by itself
        supervise()
    shut_in(confinement)
    online = confinement.network or not confinement.kind
    try:
        _prepare(channel, start)
        if confinement.kind == "landlock":
            _copy_between_processes()
        sys.argv, sys.path[:0] = [str(script), *start["args"]], [str(script.parent)]
        if start["host"]:
            importlib.import_module(start["host"]).run(channel, script.parent, online)
        else:
            runpy.run_path(str(script), run_name="__main__")
        ending: dict[str, Any] = {"kind": "exited", "status": 0}
    except SystemExit as error:
        if not isinstance(status := error.code or 0, int):
            print(status, file=sys.stderr)
        ending = {"kind": "exited", "status": status if isinstance(status, int) else 1}
    except BaseException as error:
        ending = {"kind": "raised", **raising.report(error, script.parent, online)}
    with contextlib.suppress(OSError):
        channel.send(**ending)
    os._exit(0)


def _prepare(channel: Channel, start: dict[str, Any]) -> None:
    if packages := start["packages"]:
        before = len(sys.path)
        site.addsitedir(packages)
        added, sys.path[before:] = sys.path[before:], []
        place = next((n for n, path in enumerate(sys.path) if path.endswith("-packages")), len(sys.path))
        sys.path[place:place] = added
    import torch

    from potluck.own_code.inside import link

    torch.set_num_threads(start["threads"])
    if start["gpu_memory"] and torch.cuda.is_available():
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, start["gpu_memory"] / total))
    if not start["host"]:
        link.seed_all(start["job_seed"])  # so that every device builds the same first model
    link.current = link.Link(channel, start["rounds"], os.getpid())


def _copy_between_processes() -> None:
    """torch hands a DataLoader's batches over through a socket, and Landlock leaves none to connect to."""
    import multiprocessing
    from multiprocessing.reduction import ForkingPickler

    import torch

    def reduce(storage: Any) -> tuple[Any, ...]:
        return _storage_of, (torch.empty(0, dtype=torch.uint8).set_(storage).numpy(),)

    ForkingPickler.register(torch.UntypedStorage, reduce)
    if multiprocessing.get_all_start_methods()[0] != "fork":
        multiprocessing.set_start_method("fork")


def _storage_of(content: Any) -> Any:
    import torch

    return torch.tensor(content).untyped_storage()
