"""`coordinator export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from coordinator.cli.apps import describe_files, save_files
from coordinator.cli.jobs import choose_job
from coordinator.cli.metrics import save_csv, save_for_tensorboard
from coordinator.cli.options import HomeOption, JobArgument, JsonOption, TokenOption, UrlOption
from potluck.client.http import Client, job_path
from potluck.client.saving import save_model
from potluck.errors import PotluckError
from potluck.job.flower_app import is_app
from potluck.terminal import out, print_json
from potluck.units import count


def export(
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            help="A .safetensors, .pt (TorchScript) or .onnx file; a folder for a Hub model or a Flower "
            "app; a .csv for each round's metrics.",
        ),
    ],
    job: JobArgument = None,
    round_: Annotated[
        int | None, typer.Option("--round", min=0, help="A recent round, not the latest.")
    ] = None,
    best: Annotated[bool, typer.Option("--best", help="The round with the best test score.")] = False,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Write each round's metrics into a folder, for TensorBoard.")
    ] = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
    token: TokenOption = None,
) -> None:
    """Save a job's model as a file that plain PyTorch or an ONNX runtime loads, or its metrics."""
    if best and round_ is not None:
        raise PotluckError("give either --round or --best.")
    client = Client.find(home, url, token)
    query: dict[str, Any] = {"best": best} if round_ is None else {"round": round_}
    status = client.get(job_path(choose_job(client, job)))
    if tensorboard or output.suffix.lower() == ".csv":
        if best or round_ is not None:
            raise PotluckError("the metrics are of every round. Remove --round and --best.")
        _export_metrics(status, output, tensorboard, as_json)
        return
    if is_app(status["settings"]):
        if best or round_ is not None:
            raise PotluckError("a Flower app keeps what rounds it likes. Remove --round and --best.")
        names = save_files(client, status["id"], output)
        print_json({"path": str(output), "files": names}) if as_json else out.print(
            describe_files(names, output)
        )
        return
    if not status["rounds_done"] and round_ is None:
        raise PotluckError(_untrained(status, client.get("jobs")))
    number = save_model(client, status, output, **query)
    if as_json:
        print_json({"path": str(output), "round": number})
    else:
        out.print(f"Wrote the model of {status['name']} ({status['id'][:8]}), round {number}, to {output}.")


def _export_metrics(status: dict[str, Any], output: Path, tensorboard: bool, as_json: bool) -> None:
    if not (rounds := len(status["rounds"])):
        raise PotluckError(f'the job "{status["name"]}" has no round yet, and so no metrics.')
    if tensorboard:
        output = save_for_tensorboard(status, output)
    else:
        save_csv(status, output)
    if as_json:
        print_json({"path": str(output), "rounds": rounds})
    else:
        out.print(f"Wrote {count(rounds, 'round')} of {status['name']} ({status['id'][:8]}) to {output}.")


def _untrained(status: dict[str, Any], jobs: list[dict[str, Any]]) -> str:
    problem = f'the job "{status["name"]}" has not been trained for one round yet.'
    trained = [job for job in jobs if job["rounds_done"]]
    if trained:
        problem += f' The newest that has is "{trained[-1]["name"]}": give {trained[-1]["id"][:8]} for that.'
    return f"{problem} `--round 0` gives the untrained model."
