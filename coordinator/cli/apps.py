"""Commands for Flower apps: from a folder to a job, and from the job to its files and its output."""

import filecmp
import shutil
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from potluck.client.http import Client, job_path
from potluck.data.archives import files_in, unpack
from potluck.data.names import listed
from potluck.errors import PotluckError
from potluck.job.file import read_job_file, read_toml
from potluck.job.flower_app import PROJECT_FILE, parse_config, read_app
from potluck.job.parsing import parse_new_job
from potluck.job.spec import DataSpec, JobSpec
from potluck.terminal import print_output
from potluck.units import count

RunConfigOption = Annotated[
    list[str] | None,
    typer.Option("--run-config", "-c", metavar="'KEY=VALUE ...'", help="For a Flower app, as in `flwr run`."),
]
CodecOption = Annotated[
    str | None, typer.Option(help="In place of the job's. With none, all travels exactly.")
]


def read_job(path: Path, run_config: list[str] | None, codec: str | None) -> tuple[Path, JobSpec]:
    """Of a job file or an app's folder. Also gives the file that its paths start from."""
    path = path / PROJECT_FILE if path.is_dir() else path
    if path.name != PROJECT_FILE:
        settings = read_job_file(path).model_dump(mode="json", exclude_unset=True)
    elif path.is_file():
        settings = {"name": read_app(path.read_bytes(), {}).name, "code": {"run": PROJECT_FILE}}
    else:
        raise PotluckError(f"{path.parent} has no {PROJECT_FILE}. Give a Flower app's folder, or a job file.")
    if codec:
        settings["compression"] = {"codec": codec}
    if run_config:
        if not parse_new_job(settings).is_app:
            raise PotluckError("--run-config is for a Flower app. Put settings in the job file.")
        settings["code"]["config"] = {**settings["code"].get("config", {}), **_overrides(run_config)}
    return path, parse_new_job(settings)


def serving(spec: JobSpec, data: str) -> JobSpec:
    """With the owner's folder, whose contents the app finds in its working folder on every machine."""
    return spec.model_copy(update={"data": DataSpec(train=str(Path(data).expanduser().absolute()))})


def _overrides(texts: list[str]) -> dict[str, Any]:
    if len(texts) == 1 and texts[0].endswith(".toml") and "=" not in texts[0]:
        return read_toml(Path(texts[0]))
    return parse_config(texts, "--run-config")


def check_folder(output: Path) -> None:
    if output.is_file() or (not output.exists() and output.suffix.lower() in (".pt", ".safetensors")):
        raise PotluckError("a Flower app saves its own files. Give -o a folder for them.")


def save_files(client: Client, job: str, output: Path) -> list[str]:
    """Gives their names. It replaces nothing."""
    check_folder(output)
    output.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.absolute().parent, prefix=".potluck-") as scratch:
        client.download(job_path(job, "files"), archive := Path(scratch, "files.tar"))
        (folder := Path(scratch, "files")).mkdir()
        unpack(archive, folder.parent)
        names = [path.relative_to(folder).as_posix() for path in files_in(folder)]
        there = (name for name in names if (output / name).exists())
        if others := [name for name in there if not filecmp.cmp(folder / name, output / name, shallow=False)]:
            raise PotluckError(f"{output} already has another {listed(others)}. Give a new folder.")
        for name in names:
            (output / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(folder / name, output / name)
    return names


def describe_files(names: list[str], output: Path) -> str:
    if not names:
        return "The ServerApp has written no files. `coordinator logs` shows what it has printed."
    return f"Saved {count(len(names), 'file')} of the ServerApp's in {output}: {listed(names)}."


def print_log(client: Client, job: str, last_lines: int | None = None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        client.download(job_path(job, "log"), path := Path(scratch, "log"))
        print_output(path.read_bytes(), last_lines)
