"""The commands that put a trained model to work."""

import asyncio
import contextlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Iterator, List, Optional

import typer

from edge_agent.following import followed
from edge_agent.home import AgentHome
from potluck.errors import PotluckError
from potluck.garbage import lasting_imports
from potluck.terminal import LOG_FORMAT, out, set_log_format, setting, split_commas, stop_signal, warn
from potluck.transport.address import Address
from potluck.transport.binding import bind
from potluck.units import parse_size

if TYPE_CHECKING:
    from edge_agent.serving.swapping import NewestModel

app = typer.Typer()

_PORT, _JOB = 8000, "job:"
_MODEL = typer.Argument(
    help="A file or a folder from `coordinator export`, or job:NAME for a job's best model as it trains."
)
_ACCELERATOR = typer.Option("auto", help="auto, cpu, cuda:0 or mps.")
_THREADS = typer.Option(None, min=1, max=1024, help="CPU threads for the model. By default, one a core.")
_ALLOW_CODE = typer.Option(
    None, metavar="PACKAGE", help="Let the model run this installed package. Also POTLUCK_ALLOW_CODE."
)
_ALLOW_SCRIPTS = setting("allow-unsandboxed-models", False, "For job:NAME, run the owner's TorchScript.")
_HOME = setting("home", None, "The agent's state folder, for job:NAME.")


@app.command()
def serve(
    model: str = _MODEL,
    listen: str = typer.Option(
        f"127.0.0.1:{_PORT}", metavar="HOST:PORT", help="Any address but loopback needs --token."
    ),
    token: Optional[str] = typer.Option(
        None, envvar="POTLUCK_SERVE_TOKEN", help="What clients must send as their bearer token."
    ),
    max_batch: int = typer.Option(32, min=1, max=1024, help="The most samples in one pass of the model."),
    max_request: str = typer.Option("32MB", help="The largest request, once it is unpacked."),
    accelerator: str = _ACCELERATOR,
    threads: Optional[int] = _THREADS,
    allow_code: Optional[List[str]] = _ALLOW_CODE,
    allow_unsandboxed_models: bool = _ALLOW_SCRIPTS,
    log_format: str = LOG_FORMAT,
    home: Optional[Path] = _HOME,
) -> None:
    """Answer requests with a trained model, as Triton does, and for chat as OpenAI does."""
    set_log_format(log_format)
    address, largest = Address.parse(listen, _PORT), parse_size(max_request)
    if largest < 1000:
        raise PotluckError("--max-request must be 1kB or more.")
    _check_token(token, address)
    with bind(address, "--listen") as listener, _opened(
        model, accelerator, threads, allow_code, allow_unsandboxed_models, home
    ) as newest:
        from edge_agent.serving import server

        async def until_stopped() -> None:
            stop = stop_signal()
            where, served = address._replace(port=listener.getsockname()[1]), newest.model
            out.print(f"Serving {model} ({served.recipe.task_name}, round {served.round}) at http://{where}")
            if not address.is_loopback:
                warn(
                    "this is plain HTTP. On a network that you do not trust, put a proxy with TLS before it."
                )
            await stop.wait()

        asyncio.run(server.serve(newest, listener, token, max_batch, largest, until_stopped))


@app.command()
def chat(
    model: str = _MODEL,
    system: Optional[str] = typer.Option(None, help="A system message to start each conversation with."),
    temperature: float = typer.Option(0.0, min=0, max=2, help="At 0 it takes the likeliest token each time."),
    max_tokens: int = typer.Option(256, min=1, help="The longest answer."),
    accelerator: str = _ACCELERATOR,
    threads: Optional[int] = _THREADS,
    allow_code: Optional[List[str]] = _ALLOW_CODE,
    home: Optional[Path] = _HOME,
) -> None:
    """Talk with a trained language model."""
    with _opened(model, accelerator, threads, allow_code, False, home) as newest:
        from edge_agent.serving.talking import talk

        talk(newest, system, max_tokens, temperature)


def _check_token(token: Optional[str], address: Address) -> None:
    how = "Make one with `openssl rand -hex 16`, and give it as POTLUCK_SERVE_TOKEN or --token."
    if token is None and not address.is_loopback:
        raise PotluckError(f"other machines can reach {address}, so it needs a token. {how}")
    if token is not None and not re.fullmatch(r"[!-~]{16,}", token):
        raise PotluckError(f"a token needs 16 or more characters of ASCII, and no space. {how}")


@contextlib.contextmanager
def _opened(
    model: str,
    accelerator: str,
    threads: Optional[int],
    allow_code: Optional[List[str]],
    allow_scripts: bool,
    home: Optional[Path],
) -> Iterator["NewestModel"]:
    """A file is the user's own choice. A job's TorchScript is its owner's, and no sandbox holds it here."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", accelerator):
        raise PotluckError(f'--accelerator takes auto, cpu, mps or one such as cuda:0, not "{accelerator}".')
    follows = model.startswith(_JOB)
    if not (follows or Path(model).exists()):
        raise PotluckError(f"{model} does not exist. Give what `coordinator export` wrote, or {_JOB}NAME.")
    with lasting_imports():  # these load torch
        from edge_agent.serving.model import Loader
        from edge_agent.serving.starting import choose_device
        from edge_agent.serving.swapping import NewestModel
    device, packages = choose_device(accelerator, threads), split_commas(allow_code, "allow-code")
    if not follows:
        yield NewestModel(Loader(Path(model), packages, device))
        return
    with followed(AgentHome(home), model[len(_JOB) :]) as path:
        yield NewestModel(Loader(path, packages, device, allow_scripts))
