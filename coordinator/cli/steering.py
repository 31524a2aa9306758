"""`coordinator set` and `coordinator delete`."""

import json
import sys
import tomllib
from typing import Annotated, Any

import typer

from coordinator.cli.jobs import choose_job
from coordinator.cli.options import HomeOption, JsonOption, TokenOption, UrlOption
from coordinator.jobs.grid import shown_keys
from coordinator.states import JobState
from potluck.client.http import Client, job_path
from potluck.errors import PotluckError
from potluck.terminal import err, out, print_json
from potluck.text import printable
from potluck.units import count, format_size


def change(
    job: Annotated[str, typer.Argument(help="A job's name or id.")],
    pairs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="KEY=VALUE...", help="Such as train.lr=0.01. With no value, a key is removed."
        ),
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
    token: TokenOption = None,
) -> None:
    """Change a job's settings from its next round."""
    if not pairs:
        raise PotluckError("give a job and what to change, as in `coordinator set JOB train.lr=0.01`.")
    keys = parse_pairs(pairs)
    client = Client.find(home, url, token)
    changed = client.post(job_path(choose_job(client, job), "set"), keys=keys)
    if as_json:
        print_json(changed)
        return
    short, first = changed["id"][:8], changed["from_round"]
    out.print(f"{changed['name']} ({short}) has {shown_keys(keys)} from round {first}.")
    if first > changed["rounds_total"]:
        out.print(f"It ends before that. Run more rounds with: coordinator start-round {short}")
    elif not JobState(changed["state"]).active:
        out.print(f"It is {changed['state']}. Go on with: coordinator resume {short}")


def parse_pairs(pairs: list[str]) -> dict[str, Any]:
    """Values are as in a job file, but a word needs no quotes."""
    keys: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not (key and equals):
            raise PotluckError(
                f'"{printable(pair, 60)}" is no KEY=VALUE. Write it with no spaces, like train.lr=0.01.'
            )
        if key in keys:
            raise PotluckError(f"{printable(key, 60)} is given twice. Remove one.")
        try:
            keys[key] = tomllib.loads(f"value = {text}")["value"] if text else None
            json.dumps(keys[key], allow_nan=False)
        except (ValueError, TypeError):
            keys[key] = text
    return keys


def delete(
    jobs: Annotated[list[str], typer.Argument(help="Jobs' names or ids.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
    token: TokenOption = None,
) -> None:
    """Remove jobs with their models, and free their disk. Volunteers keep their credit."""
    client = Client.find(home, url, token)
    listed = client.get("jobs")
    for name in jobs:
        if len(namesakes := [job["id"][:8] for job in listed if job["name"] == name]) > 1:
            raise PotluckError(f'several jobs are named "{name}". Give their ids: {" ".join(namesakes)}')
    found = (client.get(job_path(choose_job(client, name)), since=2**31 - 1) for name in jobs)
    chosen = list({job["id"]: job for job in found}.values())
    if not yes:
        if not sys.stdin.isatty():
            raise PotluckError("deleting a job cannot be undone. Add --yes.")
        for job in chosen:
            err.print(f"{job['name']} ({job['id'][:8]}) is {job['state']}, at round {job['rounds_done']}.")
        if not typer.confirm(f"Delete {count(len(chosen), 'job')} and the models, for good?", err=True):
            raise typer.Exit(1)
    deleted = []
    for job in chosen:
        deleted.append(one := client.post(job_path(job["id"], "delete")))
        if not as_json:
            out.print(
                f"Deleted {one['name']} ({one['id'][:8]}), which frees {format_size(one['freed_bytes'])}."
            )
    if as_json:
        print_json(deleted)
