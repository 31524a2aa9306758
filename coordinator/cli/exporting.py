"""`coordinator export`."""

from pathlib import Path
from typing import Annotated, Any

import safetensors
import typer

from coordinator.cli.jobs import choose_job
from coordinator.cli.options import HomeOption, JobArgument, JsonOption, TokenOption, UrlOption
from potluck.client.http import Client, job_path
from potluck.errors import PotluckError
from potluck.export_files import replacing_export
from potluck.files import write_file
from potluck.terminal import out, print_json

_FORMATS = {".safetensors": "safetensors", ".pt": "torchscript"}
_ADAPTER, _CONFIG = "adapter_model.safetensors", "adapter_config.json"


def export(
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", help="A .safetensors or a .pt (TorchScript) file, or a folder for peft."
        ),
    ],
    job: JobArgument = None,
    round_: Annotated[
        int | None, typer.Option("--round", min=0, help="A recent round, not the latest.")
    ] = None,
    best: Annotated[bool, typer.Option("--best", help="The round with the best test score.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
    token: TokenOption = None,
) -> None:
    """Save a job's model as a file that plain PyTorch loads."""
    if best and round_ is not None:
        raise PotluckError("give either --round or --best.")
    client = Client.find(home, url, token)
    query: dict[str, Any] = {"best": best} if round_ is None else {"round": round_}
    status, file = client.get(job_path(choose_job(client, job))), output
    if not status["rounds_done"] and round_ is None:
        raise PotluckError(_untrained(status, client.get("jobs")))
    if (
        status["settings"]["model"].get("name", "").startswith("hf:")
        and output.suffix.lower() not in _FORMATS
    ):
        output.mkdir(parents=True, exist_ok=True)
        file = output / _ADAPTER
    if file.name == _ADAPTER and file.with_name(_CONFIG).exists() and not file.exists():
        raise PotluckError(f"{file.parent} holds another adapter's {_CONFIG}. Give another folder.")
    query["format"] = export_format(file)
    with replacing_export(file) as fresh:
        headers = client.download(job_path(status["id"], "model"), fresh, **query)
    if file.name == _ADAPTER:
        _write_adapter_config(file)
    if as_json:
        print_json({"path": str(output), "round": int(headers["X-Potluck-Round"])})
    else:
        number = headers["X-Potluck-Round"]
        out.print(f"Wrote the model of {status['name']} ({status['id'][:8]}), round {number}, to {output}.")


def _untrained(status: dict[str, Any], jobs: list[dict[str, Any]]) -> str:
    problem = f'the job "{status["name"]}" has not been trained for one round yet.'
    trained = [job for job in jobs if job["rounds_done"]]
    if trained:
        problem += f' The newest that has is "{trained[-1]["name"]}": give {trained[-1]["id"][:8]} for that.'
    return f"{problem} `--round 0` gives the untrained model."


def export_format(output: Path) -> str:
    if output.suffix.lower() not in _FORMATS:
        raise PotluckError(f"cannot tell the format of {output}. End its name in .safetensors or .pt.")
    return _FORMATS[output.suffix.lower()]


def _write_adapter_config(adapter: Path) -> None:
    with safetensors.safe_open(adapter, framework="numpy") as file:
        if config := file.metadata().get("adapter_config"):
            write_file(adapter.with_name(_CONFIG), config.encode())
