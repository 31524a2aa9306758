"""`coordinator sweep`."""

import functools
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from coordinator.cli.options import HomeOption, JsonOption, TokenOption, UrlOption
from coordinator.cli.ranking import holds_results, print_ranking, ranked, result_of, write_csv
from coordinator.cli.submitting import JobFile, Located
from coordinator.cli.watching import Statuses
from coordinator.jobs.grid import grid_of
from coordinator.states import JobState
from potluck.client.http import Client, job_path
from potluck.client.sending import Sender
from potluck.errors import PotluckError
from potluck.job.file import read_settings
from potluck.terminal import err, out, print_json
from potluck.text import printable
from potluck.units import count

_POLL_SECONDS = 0.5
_QUIET_SECONDS = 10.0
Sweep = dict[str, Any]


def sweep(
    file: Annotated[
        str | None,
        typer.Argument(
            help=r"A job file with a \[sweep] table, or a sweep to look at again. By default, the newest."
        ),
    ] = None,
    max_parallel: Annotated[
        int | None, typer.Option(min=1, max=1000, help="The most jobs to run at once. By default, 4.")
    ] = None,
    halve_after: Annotated[
        int | None,
        typer.Option(
            metavar="ROUNDS",
            min=1,
            max=10**7,
            help="Stop the worse half after so many rounds, after twice as many, and so on.",
        ),
    ] = None,
    wait: Annotated[bool, typer.Option(help="Wait for its end, and rank its jobs.")] = True,
    cancel: Annotated[bool, typer.Option("--cancel", help="End a sweep and its jobs.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The CSV to write. By default, beside the job file.")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
    token: TokenOption = None,
) -> None:
    r"""Run one job for each combination in the file's \[sweep] table, and rank them."""
    console, connect = err if as_json else out, functools.partial(Client.find, home, url, token)
    if output:
        _check_output(output)
    if file and (file.lower().endswith(".toml") or Path(file).is_file()):
        if cancel:
            raise PotluckError("--cancel takes a sweep's name or id, and not its file.")
        output = output or _unused(Path(file))
        found = _submit(Path(file), connect, console, max_parallel=max_parallel or 4, halve_after=halve_after)
    elif max_parallel or halve_after:
        raise PotluckError("--max-parallel and --halve-after are for a new sweep. Give its job file.")
    else:
        path = _choose(client := connect(), file, cancel)
        found = client.post(f"{path}/cancel") if cancel else client.get(path)
    if cancel or not wait:
        print_json(found) if as_json else console.print(_progress(found))
        return
    try:
        found = _follow(connect, found, console)
    except KeyboardInterrupt:
        err.print(f"\nStopped watching. The sweep goes on: see `coordinator sweep {found['id']}`.")
        raise typer.Exit(130) from None
    _report(connect(), found, output, as_json, console)


def _submit(file: Path, connect: Callable[[], Client], console: Console, **options: int | None) -> Sweep:
    settings = read_settings(file)
    try:
        points = grid_of(settings)
    except PotluckError as error:
        raise PotluckError(f"{file}: {error}") from None
    located: Located = {}
    jobs = [(point, JobFile.of(file, point.spec, located)) for point in points]
    for line in dict.fromkeys(line for _, job in jobs for line in job.sending):
        console.print(line)
    sender = Sender(client := connect())
    members = [{"point": point.values, "job": sender.send(job.spec, job.data)} for point, job in jobs]
    made: Sweep = client.post("sweeps", name=settings["name"], members=members, **options)
    console.print(f"Submitted the sweep {made['name']} ({made['id']}), of {count(len(members), 'job')}.")
    return made


def _choose(client: Client, reference: str | None, running_first: bool) -> str:
    sweeps = sorted(client.get("sweeps"), key=lambda one: running_first and one["state"] == JobState.RUNNING)
    for found in reversed(sweeps):
        if reference in (None, found["id"], found["name"]):
            return f"sweeps/{found['id']}"
    which = f' "{printable(reference, 100)}"' if reference else " yet"
    raise PotluckError(f"there is no sweep{which}. Start one with `coordinator sweep FILE.toml`.")


def _progress(found: Sweep) -> str:
    states = Counter(member["state"] for member in found["members"])
    jobs = ", ".join(f"{number} {state}" for state, number in states.items())
    return f"The sweep {found['name']} ({found['id']}) is {found['state']}. Its jobs: {jobs}."


def _check_output(output: Path) -> None:
    if not output.parent.is_dir() or output.is_dir():
        raise PotluckError(f"cannot write {output}. Give the path of a file, in a folder that exists.")
    if output.exists() and output.stat().st_size and not holds_results(output):
        raise PotluckError(f"{output} exists, and holds no sweep's results. Give another name.")


def _unused(file: Path) -> Path:
    """Not FILE.csv, which may well be the data. Earlier results stay too."""
    names = (f"{file.stem}-results{f'-{number}' * (number > 1)}.csv" for number in range(1, 10**6))
    return next(path for path in map(file.with_name, names) if not path.exists())


def _follow(connect: Callable[[], Client], found: Sweep, console: Console) -> Sweep:
    statuses, ended = Statuses(connect, f"sweeps/{found['id']}"), set[str]()
    told, told_at = "", time.monotonic()
    while found["state"] == JobState.RUNNING:
        time.sleep(_POLL_SECONDS)
        found, news = statuses.fetch(), []
        for member in found["members"]:
            if member["state"] in (JobState.QUEUED, JobState.RUNNING, JobState.PAUSED):
                news.append(f"{member['name']}: {member['reason']}")
            elif member["state"] != "planned" and member["name"] not in ended:
                ended.add(member["name"])
                console.print(f"{member['name']} has ended ({member['state']}): {member['reason']}")
        text = found.get("reason") or "\n".join(news)
        if text and text != told and time.monotonic() - told_at > _QUIET_SECONDS:
            told, told_at = text, time.monotonic()
            console.print(told, style="dim")
    return found


def _report(client: Client, found: Sweep, output: Path | None, as_json: bool, console: Console) -> None:
    """The order of submission breaks ties, as it does on the dashboard."""
    members = found["members"]
    statuses = [client.get(job_path(member["id"])) if member["id"] else member for member in members]
    for notice in dict.fromkeys(notice for status in statuses for notice in status.get("notices", ())):
        console.print(f"note: {notice}")
    results = ranked([*map(result_of, members, statuses)])
    print_json(results) if as_json else print_ranking(results, list(members[0]["point"]))
    if output:
        write_csv(results, output)
        console.print(f"Wrote {output}.")
    if results[0]["state"] != JobState.FINISHED:
        raise PotluckError(f"no job of the sweep finished. {results[0]['name']}: {results[0]['reason']}")
    console.print(f"Save the best with: coordinator export {results[0]['id'][:8]} -o model.safetensors")
