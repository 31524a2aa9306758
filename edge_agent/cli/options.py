"""The options that `join` saves and `set` changes."""

import copy
import functools
import inspect
from typing import Any, Callable, List, Optional

import typer

from edge_agent.data.site_cache import parse_cache
from edge_agent.machine.limits import parse_hours
from edge_agent.settings import (
    Amendment,
    Wishes,
    parse_accelerators,
    parse_data,
    parse_exports,
    parse_max_epsilon,
    parse_monthly_traffic,
    parse_node_config,
    parse_rate,
)
from potluck.errors import PotluckError
from potluck.terminal import setting, split_commas
from potluck.transport.address import Address
from potluck.transport.protocol import LONGEST_NAME
from potluck.units import parse_size

HOME = setting("home", None, "The agent's state folder.")
JSON = typer.Option(False, "--json", help="Print one JSON document and nothing else.")
Command = Callable[..., None]
_REPEATED = ("data", "export", "allow_code")


def with_saved_options(from_environment: bool) -> Callable[[Command], Command]:
    """Gives a command these options, and calls it with their `Wishes` first."""
    shared = dict(inspect.signature(_wishes).parameters)
    for name, parameter in shared.items() if not from_environment else ():
        option = copy.copy(parameter.default)
        option.envvar, option.help = None, option.help.partition(" Also POTLUCK_")[0]
        shared[name] = parameter.replace(default=option)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            for name in _REPEATED if from_environment else ():
                given[name] = split_commas(given[name], name)
            command(_wishes(**{name: given.pop(name) for name in shared}), **given)

        parameters = [*shared.values(), *list(inspect.signature(command).parameters.values())[1:]]
        run.__dict__["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _wishes(
    coordinator: Optional[str] = setting("coordinator", None, "HOST[:PORT] of the coordinator."),
    name: Optional[str] = setting(
        "name", None, "What the owner sees, and a public page of credit. By default, the host name."
    ),
    data: Optional[List[str]] = typer.Option(
        None,
        metavar="NAME=PATH",
        help='Adds data to train on here. NAME=none withdraws one, and "none" all. Also POTLUCK_DATA.',
    ),
    accelerator: Optional[str] = setting("accelerator", None, "auto, cpu, cuda:0, mps, all, or a list."),
    threads: Optional[int] = setting("threads", None, "CPU threads for training.", min=1, max=1024),
    gpu_memory: Optional[str] = setting(
        "gpu-memory", None, "The most GPU memory to use, such as 4GB; 0 for all."
    ),
    cache_size: Optional[str] = setting("cache-size", None, "The most disk to use. By default, 10GB."),
    hours: Optional[str] = setting("hours", None, 'When to work, such as 22:00-07:00, or "always".'),
    max_temperature: Optional[float] = setting(
        "max-temperature", None, "Rest above this many degrees C. By default, 90.", min=30
    ),
    on_battery: Optional[bool] = typer.Option(
        None, "--on-battery/--not-on-battery", envvar="POTLUCK_ON_BATTERY", help="Work while on battery too."
    ),
    when_idle: Optional[bool] = typer.Option(
        None,
        "--when-idle/--not-when-idle",
        envvar="POTLUCK_WHEN_IDLE",
        help="Work only while nothing else keeps this machine busy.",
    ),
    max_upload: Optional[str] = setting("max-upload", None, 'Bytes a second, such as 1MB, or "none".'),
    max_download: Optional[str] = setting("max-download", None, 'Bytes a second, such as 5MB, or "none".'),
    monthly_traffic: Optional[str] = setting(
        "monthly-traffic", None, 'Up and down in a calendar month, such as 50GB, or "none".'
    ),
    export: Optional[List[str]] = typer.Option(
        None,
        metavar="JOB=PATH",
        help="Keep a job's newest model in a .safetensors or .pt file; JOB=none stops. Also POTLUCK_EXPORT.",
    ),
    allow_code: Optional[List[str]] = typer.Option(
        None,
        metavar="PACKAGE",
        help='Let jobs run this installed package; "none" withdraws all. Also POTLUCK_ALLOW_CODE.',
    ),
    allow_unsandboxed_models: Optional[bool] = typer.Option(
        None,
        "--allow-unsandboxed-models/--no-unsandboxed-models",
        envvar="POTLUCK_ALLOW_UNSANDBOXED_MODELS",
        help="Run TorchScript even where no sandbox works.",
    ),
    allow_owner_code: Optional[bool] = typer.Option(
        None,
        "--allow-owner-code/--no-owner-code",
        envvar="POTLUCK_ALLOW_OWNER_CODE",
        help="Run the owner's scripts, in a sandbox. They can read the data that you offer.",
    ),
    allow_unsandboxed_code: Optional[bool] = typer.Option(
        None,
        "--allow-unsandboxed-code/--no-unsandboxed-code",
        envvar="POTLUCK_ALLOW_UNSANDBOXED_CODE",
        help="Run them even with no sandbox, or with the network. They can then do all that you can.",
    ),
    require_secure_aggregation: Optional[bool] = typer.Option(
        None,
        "--require-secure-aggregation/--no-require-secure-aggregation",
        envvar="POTLUCK_REQUIRE_SECURE_AGGREGATION",
        help="Train on your own data only if the owner cannot see this device's update.",
    ),
    max_epsilon: Optional[str] = setting(
        "max-epsilon", None, 'The privacy budget of each of your data sets, over all jobs, or "none".'
    ),
    node_config: Optional[str] = setting(
        "node-config", None, "For Flower apps: 'KEY=VALUE ...', or none. They may read the paths in it."
    ),
    data_cache: Optional[str] = setting(
        "data-cache", None, 'The URL of a cache that this site\'s devices share, or "none".'
    ),
    ephemeral: Optional[bool] = typer.Option(
        None,
        "--ephemeral/--not-ephemeral",
        envvar="POTLUCK_EPHEMERAL",
        help="Let the coordinator forget this device once it is gone, as suits a pod.",
    ),
) -> Wishes:
    parse_hours("always" if hours is None else hours)
    if name and len(name) > LONGEST_NAME:
        raise PotluckError(f"--name has {len(name)} characters, and the most is {LONGEST_NAME}. Shorten it.")
    given = {
        "coordinator": str(Address.parse(coordinator)) if coordinator else None,
        "name": name,
        "accelerator": ",".join(parse_accelerators(accelerator)) if accelerator else None,
        "threads": threads,
        "gpu_memory": parse_size(gpu_memory) if gpu_memory else None,
        "cache_size": parse_size(cache_size) if cache_size else None,
        "hours": hours,
        "max_temperature": max_temperature,
        "on_battery": on_battery,
        "when_idle": when_idle,
        "max_upload": None if max_upload is None else parse_rate(max_upload, "--max-upload"),
        "max_download": None if max_download is None else parse_rate(max_download, "--max-download"),
        "monthly_traffic": None if monthly_traffic is None else parse_monthly_traffic(monthly_traffic),
        "allow_code": [package for package in allow_code if package != "none"] if allow_code else None,
        "allow_unsandboxed_models": allow_unsandboxed_models,
        "allow_owner_code": allow_owner_code,
        # Withdrawing the lesser consent withdraws the greater.
        "allow_unsandboxed_code": False if allow_owner_code is False else allow_unsandboxed_code,
        "require_secure_aggregation": require_secure_aggregation,
        "max_epsilon": None if max_epsilon is None else parse_max_epsilon(max_epsilon),
        "node_config": None if node_config is None else parse_node_config([node_config]),
        "data_cache": parse_cache(data_cache) if data_cache else None,
        "ephemeral": ephemeral,
    }
    return Wishes(
        values={key: value for key, value in given.items() if value is not None},
        data=Amendment.of(data or [], parse_data),
        export=Amendment.of(export or [], parse_exports),
    )
