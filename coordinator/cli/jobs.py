"""Commands about jobs."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from coordinator.cli.apps import CodecOption, RunConfigOption, print_log, read_job, serving
from coordinator.cli.options import HomeOption, JobArgument, JsonOption, TokenOption, UrlOption
from coordinator.cli.submitting import JobFile, describe, describe_estimate, remarks
from coordinator.cli.tables import (
    ROUND_HEADER,
    print_classes,
    print_table,
    round_line,
    spent_line,
    traffic_line,
)
from coordinator.cli.watching import watch
from coordinator.first_job import FIRST_COMMAND
from coordinator.jobs.grid import shown_keys
from coordinator.states import JobCode, JobState
from potluck.client.http import Client, job_path
from potluck.errors import PotluckError
from potluck.job.flower_app import PROJECT_FILE, is_app
from potluck.terminal import err, out, print_json
from potluck.units import format_size

_SHOWN_ROUNDS = 10
_MOST_ROUNDS = 1_000_000_000


def start_round(
    job: Annotated[
        str | None, typer.Argument(help="A job, or a job file. By default, the newest job.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, max=_MOST_ROUNDS, help="How many more rounds to run.")] = 1,
    wait: Annotated[bool, typer.Option(help="Show the rounds as they come.")] = True,
    new: Annotated[bool, typer.Option("--new", help="Start the file's job afresh.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
    token: TokenOption = None,
) -> None:
    """Run more rounds of a job. A job file is submitted first if it is new."""
    if job and (Path(job) / PROJECT_FILE).is_file():
        raise PotluckError(f"a Flower app decides its own rounds. Run `coordinator submit {job}`.")
    file = JobFile.read(Path(job)) if job and job.lower().endswith(".toml") else None
    if new and not file:
        raise PotluckError("--new needs a job file, such as `coordinator start-round job.toml --new`.")
    connect, console = functools.partial(Client.find, home, url, token), err if as_json else out
    client = connect()
    if not file:
        status = client.get(job_path(choose_job(client, job, changing=True)))
    else:
        status = None if new else _unchanged_job(client, file)
    if status:
        # Only a length that the file has changed replaces one that `start-round` or `set` has given.
        known = status["settings"]["rounds"], status["given"].get("rounds")
        total = file.spec.rounds if file and file.spec.rounds not in known else None
        client.post(job_path(status["id"], "resume"), rounds=rounds, total_rounds=total)
        job_id, done, told = status["id"], status["rounds_done"], remarks(status)
        console.print(f"Continuing {status['name']} ({job_id[:8]}) from round {done + 1}.")
        if JobState(status["state"]).active and status["rounds_target"] > done + rounds:
            console.print(f"It is already running, and goes on to round {status['rounds_target']}.")
    else:
        assert file
        (job_id, told), done = _submit(client, file, console, rounds), 0
    if wait:
        _follow(connect, job_id, done + 1, done + rounds, console, told)
    if as_json:
        print_json(connect().get(job_path(job_id)))


def submit(
    file: Annotated[Path, typer.Argument(help="A job file, or a Flower app's folder.")],
    wait: Annotated[bool, typer.Option("--wait", help="Show the rounds as they come.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Only check the job. A script runs for one round.")
    ] = False,
    data: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="A folder to serve to a Flower app; for --check, a device's data."),
    ] = None,
    run_config: RunConfigOption = None,
    codec: CodecOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
    token: TokenOption = None,
) -> None:
    """Queue a new job for all of its rounds."""
    path, spec = read_job(file, run_config, codec)
    if data and spec.is_app:
        spec, data = serving(spec, data), None
    job_file = JobFile.of(path, spec, {}, [Path(data.rpartition("=")[2])] if data else [])
    connect, console = functools.partial(Client.find, home, url, token), err if as_json else out
    if data and not (check and job_file.spec.code and job_file.spec.data.local):
        raise PotluckError(
            "--data is for --check of a script that trains on the devices' own data. Remove it."
        )
    if check:
        _print_all(job_file.sending, console)
        tried = {}
        if job_file.spec.code and not job_file.spec.is_app:
            from coordinator.cli.code_check import check_script  # loads torch

            tried = check_script(job_file, data, console)
        checked = job_file.submit(connect(), check=True)
        console.print(f"{file} can run: {describe(checked)}.")
        _print_remarks(checked, console)
        if checked["estimate"]:
            console.print(describe_estimate(checked["estimate"]))
        if as_json:
            print_json({**checked, **tried})
        return
    job_id, told = _submit(connect(), job_file, console)
    try:
        if wait:
            _follow(connect, job_id, 1, None, console, told)
    finally:
        if as_json:  # also if the job failed, since a script needs its id
            print_json(connect().get(job_path(job_id)))


def status(
    job: JobArgument = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
    token: TokenOption = None,
) -> None:
    """Show a job's progress, and what it is waiting for."""
    client = Client.find(home, url, token)
    found = client.get(job_path(choose_job(client, job)))
    if as_json:
        print_json(found)
        return
    out.print(f"{_headline(found)}: {found['reason']}")
    _print_remarks(found, out)
    if found["epsilon"] is not None:
        out.print(spent_line(found["epsilon"]))
    for note in found["left_out"]:
        out.print(f"note: {note}")
    for change in found["changes"]:
        out.print(f"From round {change['round']}: {shown_keys(change['keys'])}")
    if found["rounds"]:
        out.print(ROUND_HEADER, style="bold")
        for round_ in found["rounds"][-_SHOWN_ROUNDS:]:
            out.print(round_line(round_))
        out.print(traffic_line(found["rounds"]))
    for round_ in found["rounds"]:
        if round_["number"] == found["best_round"] and round_["details"]:
            out.print(f"The best round is {round_['number']}.")
            print_classes(round_["details"])


def logs(
    job: JobArgument = None, home: HomeOption = None, url: UrlOption = None, token: TokenOption = None
) -> None:
    """Show what a Flower app's ServerApp has printed."""
    client = Client.find(home, url, token)
    print_log(client, choose_job(client, job))


def jobs(
    as_json: JsonOption = False, home: HomeOption = None, url: UrlOption = None, token: TokenOption = None
) -> None:
    """List the jobs."""
    found = Client.find(home, url, token).get("jobs", disk=True)
    if as_json:
        print_json(found)
    elif not found:
        out.print(f"There are no jobs yet. To try one on bundled data: {FIRST_COMMAND}")
    else:
        rows = [
            (
                job["id"][:8],
                job["name"],
                job["state"],
                _progress(job),
                format_size(job["disk_bytes"]),
                job["reason"],
            )
            for job in found
        ]
        print_table(("id", "name", "state", "round", "disk", "reason"), rows)


def _changing(action: str, summary: str) -> Callable[..., None]:
    def command(
        job: JobArgument = None,
        as_json: JsonOption = False,
        home: HomeOption = None,
        url: UrlOption = None,
        token: TokenOption = None,
    ) -> None:
        client = Client.find(home, url, token)
        changed = client.post(job_path(choose_job(client, job, changing=True, ended=False), action))
        if as_json:
            print_json(changed)
        else:
            out.print(f"{_headline(changed)}.")

    command.__name__, command.__doc__ = action, summary
    return command


COMMANDS: tuple[Callable[..., None], ...] = (
    *(start_round, submit, status, logs, jobs),
    _changing("pause", "Stop a job for now. Updates that are on their way are kept."),
    _changing("resume", "Run the rest of a paused job, or try a failed one again."),
    _changing("cancel", "End a job for good. Its model can still be exported."),
)


def choose_job(client: Client, reference: str | None, changing: bool = False, ended: bool = True) -> str:
    found = client.get("jobs")
    if reference:  # a name may hold what a URL's path cannot
        return str(next((job["id"] for job in reversed(found) if job["name"] == reference), reference))
    if not found:
        raise PotluckError(f"there are no jobs yet. To try one on bundled data: {FIRST_COMMAND}")
    active = [job for job in found if JobState(job["state"]).active] if changing else []
    if len(active) > 1:
        names = ", ".join(f"{job['name']} ({job['id'][:8]})" for job in active)
        raise PotluckError(f"several jobs are active: {names}. Name the one that you mean.")
    candidates = [job for job in found if ended or not JobState(job["state"]).ended] or found
    return str(candidates[-1]["id"])


def _unchanged_job(client: Client, file: JobFile) -> dict[str, Any] | None:
    named = [job for job in client.get("jobs") if job["name"] == file.spec.name]
    if not named:
        return None
    found: dict[str, Any] = client.get(job_path(named[-1]["id"]))
    if changes := file.changes_since(found):
        raise PotluckError(
            f'{file.path} has changed since the job "{found["name"]}" began: {", ".join(changes)}. Add --new '
            f"to start afresh, or run `coordinator start-round {found['id'][:8]}` to go on as before."
        )
    if found["state"] in (JobState.FAILED, JobState.CANCELLED):
        raise PotluckError(
            f'the job "{found["name"]}" has ended ({found["state"]}). Add --new to start afresh.'
        )
    return found


def _submit(
    client: Client, file: JobFile, console: Console, rounds: int | None = None
) -> tuple[str, list[str]]:
    """Also gives the remarks that it has printed."""
    _print_all(file.sending, console)
    submitted = file.submit(client, rounds)
    console.print(f"Submitted {submitted['name']} ({submitted['id'][:8]}): {describe(submitted)}.")
    return str(submitted["id"]), _print_remarks(submitted, console)


def _print_remarks(job: dict[str, Any], console: Console) -> list[str]:
    return _print_all(remarks(job), console)


def _print_all(lines: list[str], console: Console) -> list[str]:
    for line in lines:
        console.print(line)
    return lines


def _follow(
    connect: Callable[[], Client], job: str, first: int, last: int | None, console: Console, told: list[str]
) -> None:
    try:
        watch(connect, job, first, last, console, told)
    except KeyboardInterrupt:
        err.print("\nStopped watching. The job goes on: see `coordinator status`.")
        raise typer.Exit(130) from None
    final = connect().get(job_path(job), since=first)
    console.print(traffic_line(final["rounds"]))
    if is_app(final["settings"]):
        console.print(f"{_headline(final)}. Save its files with: coordinator export {job[:8]} -o FOLDER")
        return
    if final["epsilon"] is not None:
        console.print(spent_line(final["epsilon"]))
    if final["code"] == JobCode.BUDGET_SPENT:
        console.print(f"{final['reason']}.")
    elif final["code"] == JobCode.STOPPED_EARLY:
        console.print(f"{final['reason']}. `export --best` gives that round.")
    elif final["best_round"] and final["rounds"] and final["rounds"][-1]["short"]:
        console.print(
            f"The last round was short of devices. `export --best` gives round {final['best_round']}."
        )
    name = final["settings"]["model"].get("name", "")
    target = (
        "model"
        if name.startswith("hf:")
        else "model.safetensors"
        if ":" in name or "code" in final["settings"]
        else "model.pt"
    )
    console.print(f"{_headline(final)}. Save its model with: coordinator export {job[:8]} -o {target}")


def _headline(job: dict[str, Any]) -> str:
    return f"{job['name']} ({job['id'][:8]}) is {job['state']}, at round {_progress(job)}"


def _progress(job: dict[str, Any]) -> str:
    return f"{job['rounds_done']} of {job['rounds_total']}"
