"""`coordinator export`."""

from pathlib import Path
from typing import Annotated, Any

import safetensors
import typer

from coordinator.cli.jobs import choose_job
from coordinator.cli.options import HomeOption, JobArgument, JsonOption, TokenOption, UrlOption
from potluck.client.http import Client, job_path
from potluck.errors import PotluckError
from potluck.files import write_file
from potluck.terminal import out, print_json

_FORMATS = {".safetensors": "safetensors", ".pt": "torchscript"}
_ADAPTER = "adapter_model.safetensors"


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
    if (
        status["settings"]["model"].get("name", "").startswith("hf:")
        and output.suffix.lower() not in _FORMATS
    ):
        output.mkdir(parents=True, exist_ok=True)
        file = output / _ADAPTER
    headers = client.download(job_path(status["id"], "model"), file, format=export_format(file), **query)
    if file.name == _ADAPTER:
        _write_adapter_config(file)
    if as_json:
        print_json({"path": str(output), "round": int(headers["X-Potluck-Round"])})
    else:
        out.print(f"Wrote the model of round {headers['X-Potluck-Round']} to {output}.")


def export_format(output: Path) -> str:
    if output.suffix.lower() not in _FORMATS:
        raise PotluckError(f"cannot tell the format of {output}. End its name in .safetensors or .pt.")
    return _FORMATS[output.suffix.lower()]


def _write_adapter_config(adapter: Path) -> None:
    with safetensors.safe_open(adapter, framework="numpy") as file:
        if config := file.metadata().get("adapter_config"):
            write_file(adapter.with_name("adapter_config.json"), config.encode())
