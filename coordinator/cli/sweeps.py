"""`coordinator sweep`."""

import functools
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from coordinator.cli.options import HomeOption, JsonOption, TokenOption, UrlOption
from coordinator.cli.ranking import Result, holds_results, print_ranking, ranked, result_of, write_csv
from coordinator.cli.submitting import JobFile, Located, describe
from coordinator.cli.watching import Statuses
from coordinator.jobs.grid import Point, grid_of
from coordinator.states import JobState
from potluck.client.http import Client
from potluck.client.sending import Sender
from potluck.errors import PotluckError, StorageError
from potluck.job.file import read_settings
from potluck.terminal import err, out, print_json
from potluck.transport.pinning import UnreachableError

_POLL_SECONDS = 0.5
_QUIET_SECONDS = 10.0


def sweep(
    file: Annotated[Path, typer.Argument(help=r"A job file with a \[sweep] table.")],
    max_parallel: Annotated[int, typer.Option(min=1, help="The most jobs to run at once.")] = 4,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The CSV to write. By default, beside the job file.")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
    token: TokenOption = None,
) -> None:
    r"""Run one job for each combination in the file's \[sweep] table, and rank them."""
    settings = read_settings(file)
    try:
        points = grid_of(settings)
    except PotluckError as error:
        raise PotluckError(f"{file}: {error}") from None
    located: Located = {}
    jobs = [(point, JobFile.of(file, point.spec, located)) for point in points]
    output = output or _unused(file)
    if not output.parent.is_dir() or output.is_dir():
        raise PotluckError(f"cannot write {output}. Give the path of a file, in a folder that exists.")
    if output.exists() and output.stat().st_size and not holds_results(output):
        raise PotluckError(f"{output} exists, and holds no sweep's results. Give another name.")
    console, connect = err if as_json else out, functools.partial(Client.find, home, url, token)
    for line in dict.fromkeys(line for _, job in jobs for line in job.sending):
        console.print(line)
    try:
        results = ranked(
            _run(
                connect,
                f"{settings['name']}, {time.strftime('%Y-%m-%d %H:%M:%S')}",
                deque(jobs),
                max_parallel,
                console,
            )
        )
    except KeyboardInterrupt:
        err.print("\nStopped. The jobs that have begun go on, and no more start: see `coordinator jobs`.")
        raise typer.Exit(130) from None
    if as_json:
        print_json(results)
    else:
        print_ranking(results, list(points[0].values))
    write_csv(results, output)
    console.print(f"Wrote {output}.")
    if results[0]["state"] != JobState.FINISHED:
        raise PotluckError(f"no job of the sweep finished. {results[0]['name']}: {results[0]['reason']}")
    console.print(f"Save the best with: coordinator export {results[0]['id'][:8]} -o model.safetensors")


def _unused(file: Path) -> Path:
    """Not FILE.csv, which may well be the data. Earlier results stay too."""
    names = (f"{file.stem}-results{f'-{number}' * (number > 1)}.csv" for number in range(1, 10**6))
    return next(path for path in map(file.with_name, names) if not path.exists())


def _run(
    connect: Callable[[], Client],
    title: str,
    waiting: deque[tuple[Point, JobFile]],
    most: int,
    console: Console,
) -> list[Result]:
    """The results are in the order of submission, which breaks ties, as it does on the dashboard."""
    sender = Sender(connect(), title)
    results: dict[str, Result] = {point.spec.name: {} for point, _ in waiting}
    running: dict[Statuses, Point] = {}
    told, told_at = "", time.monotonic()
    while waiting or running:
        while waiting and len(running) < most:
            point, file = waiting.popleft()
            try:
                job = sender.submit(file.spec, file.data)
            except UnreachableError:
                raise
            except StorageError as error:
                console.print(f"{point.spec.name} waits: {error}")
                waiting.appendleft((point, file))
                time.sleep(_QUIET_SECONDS)
                break
            except PotluckError as error:
                console.print(f"{point.spec.name} is refused: {error}")
                results[point.spec.name] = result_of(point, {"state": "refused", "reason": str(error)})
                continue
            console.print(f"Submitted {job['name']} ({job['id'][:8]}): {describe(job)}.")
            for notice in job["notices"]:
                console.print(f"note: {notice}")
            running[Statuses(connect, job["id"])] = point
        time.sleep(_POLL_SECONDS)
        news = []
        for statuses, point in list(running.items()):
            status = statuses.fetch(1)
            if JobState(status["state"]).ended:
                result = results[point.spec.name] = result_of(running.pop(statuses), status)
                console.print(f"{point.spec.name} has ended ({result['state']}): {status['reason']}")
            else:
                news.append(f"{point.spec.name}: {status['reason']}")
        if news and "\n".join(news) != told and time.monotonic() - told_at > _QUIET_SECONDS:
            told, told_at = "\n".join(news), time.monotonic()
            console.print(told, style="dim")
    return list(results.values())
