"""A whole federation on this machine: a real coordinator, and real agents over TLS."""

import contextlib
import itertools
import os
import re
import signal
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from coordinator.cli import apps
from coordinator.cli.children import Children
from coordinator.cli.partitioning import DirichletOption, share_out
from coordinator.cli.submitting import JobFile, describe
from coordinator.cli.tables import spent_line, traffic_line
from coordinator.cli.watching import watch
from coordinator.first_job import SAMPLE
from coordinator.states import JobCode
from potluck.client.http import Client, job_path
from potluck.client.saving import check_output, save_model
from potluck.coordinator_home import CoordinatorHome
from potluck.data.locating import locate, named_by
from potluck.errors import PotluckError
from potluck.job.flower_app import parse_config
from potluck.job.spec import DataSpec, JobSpec, RoundSpec
from potluck.terminal import err, out
from potluck.training.fitting import Fitter
from potluck.units import count

_SHOWN_LINES = 30  # of the output of a script that has failed


def demo(
    job: Annotated[
        Path | None,
        typer.Argument(
            metavar="[JOB]", help="A job file or a Flower app. By default, an MLP on bundled data."
        ),
    ] = None,
    agents: Annotated[int, typer.Option(min=1, max=64, help="How many agents to start.")] = 3,
    data: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="The training data. If the job's is local, it is shared out."),
    ] = None,
    dirichlet: DirichletOption = None,
    rounds: Annotated[int | None, typer.Option(min=1, max=10_000, help="By default, the job's.")] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="A .pt, .safetensors or .onnx file; a folder for a Hub model or a Flower app.",
        ),
    ] = None,
    allow_code: Annotated[
        list[str] | None, typer.Option(metavar="PACKAGE", help="Let the job run this installed package.")
    ] = None,
    run_config: apps.RunConfigOption = None,
    node_config: Annotated[
        list[str] | None,
        typer.Option(
            metavar="'KEY=VALUE ...'", help="For a Flower app: once for all agents, or once for each."
        ),
    ] = None,
    codec: apps.CodecOption = None,
    dashboard: Annotated[
        bool, typer.Option("--dashboard", help="Show it in the dashboard, until Ctrl-C.")
    ] = False,
    home: Annotated[Path | None, typer.Option(help="Keep the demo's state in this folder.")] = None,
) -> None:
    """Train a job with a real coordinator and real agents, all on this machine."""
    started, (path, spec) = time.monotonic(), apps.read_job(job or SAMPLE / "job.toml", run_config, codec)
    output = _output(spec, job, output)
    nodes = _node_options(spec, node_config or [], agents)
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(number, signal.default_int_handler)  # so that the children are stopped too
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="potluck-demo-")))
        arrange = _arranged_for_app if spec.is_app else _arranged_for_script if spec.code else _arranged
        file, offers = arrange(path, _for_demo(spec, agents, rounds), data, dirichlet, agents, scratch)
        children = stack.enter_context(Children(home or scratch).running())
        allowed = [word for package in allow_code or () for word in ("--allow-code", package)]
        # The code is the owner's own, on the owner's machine. It still gets a sandbox if there is one.
        allowed += ["--allow-unsandboxed-code"] * bool(spec.code)
        state = CoordinatorHome((home or scratch) / "coordinator")
        for line in file.sending:
            out.print(line)
        own = [["--data", "none", "--data", offer, *node] for offer, node in zip(offers, nodes, strict=True)]
        _start(children, state, own, allowed, dashboard)
        client = Client.find(state.path)
        submitted = file.submit(client)
        out.print(
            f"Training {spec.name if job else 'an MLP on a sample of Fashion-MNIST'}: {describe(submitted)}."
        )
        children.wait_until(lambda: sum(d["state"] == "online" for d in client.get("devices")) >= agents)
        try:
            watch(
                lambda: Client.find(state.path),
                submitted["id"],
                1,
                None,
                out,
                (),
                lambda: _check(children, client, submitted["id"]),
            )
        except PotluckError:
            logs = sorted((home or scratch).glob("agent-*/own-code/*/output.log"), key=os.path.getmtime)
            if spec.is_app:
                apps.print_log(client, submitted["id"], _SHOWN_LINES)
            for log in logs[-1:]:
                err.print("\n".join(log.read_text(errors="replace").splitlines()[-_SHOWN_LINES:]))
            raise
        status = client.get(job_path(submitted["id"]))
        if spec.is_app:
            apps.print_log(client, status["id"], _SHOWN_LINES)
            out.print(traffic_line(status["rounds"]))
            names = apps.save_files(client, status["id"], output)
            out.print(apps.describe_files(names, output) if names else "The ServerApp has written no files.")
        else:
            number = save_model(client, status, output, best=bool(job and status["best_round"]))
            out.print(traffic_line(status["rounds"]))
            if status["epsilon"] is not None:
                out.print(spent_line(status["epsilon"]))
            out.print(f"{_result(status, number)}, after {time.monotonic() - started:.0f} s in all.")
            use = f"Try it: edge-agent predict {output} INPUT" if job else "It loads in plain PyTorch."
            use = "It is for runtimes such as onnxruntime." if output.suffix.lower() == ".onnx" else use
            use = "Load it with your model's load_state_dict(..., strict=False)." if spec.code else use
            out.print(f"The model of round {number} is in {output.absolute()}. {use}")
        if dashboard:
            out.print("The dashboard stays up until Ctrl-C.")
            with contextlib.suppress(KeyboardInterrupt):
                while True:
                    children.check()
                    time.sleep(0.5)


def _output(spec: JobSpec, job: Path | None, given: Path | None) -> Path:
    if spec.is_app:
        stem = re.sub(r"[^\w-]+", "-", spec.name) + "-results"
        fresh = (Path(stem + f"-{number}" * (number > 1)) for number in itertools.count(1))
        apps.check_folder(output := given or next(path for path in fresh if not path.exists()))
        if output.exists() and any(output.iterdir()):
            raise PotluckError(f"{output} is not empty. Give a new folder.")
        return output
    from_hub, plain = spec.model.kind == "hf", spec.model.kind == "python" or spec.code
    suffix = "" if from_hub else ".safetensors" if plain else ".pt"
    output = given or Path(f"{job.stem}-model{suffix}" if job else "potluck-demo.pt")
    check_output(output, from_hub, bool(spec.code))
    return output


def _node_options(spec: JobSpec, configs: list[str], agents: int) -> list[list[str]]:
    if configs and not spec.is_app:
        raise PotluckError("--node-config is for a Flower app. Remove it.")
    if len(configs) not in (0, 1, agents):
        raise PotluckError(f"give --node-config once, or once for each of the {agents} --agents.")
    parse_config(configs, "--node-config")
    return [
        ["--node-config", configs[number % len(configs)] if configs else "none"] for number in range(agents)
    ]


def _for_demo(spec: JobSpec, agents: int, rounds: int | None) -> JobSpec:
    """Every round waits for all the agents. A private job's noise is sized for its own number of them."""
    if spec.is_app:
        if rounds:
            raise PotluckError("a Flower app decides its own rounds. Give them in --run-config.")
        return spec.model_copy(update={"round": RoundSpec(min_devices=agents)})
    if (spec.secure or spec.clips_centrally) and spec.round.min_devices > agents:
        raise PotluckError(f"[privacy] is for {spec.round.min_devices} devices. Give so many --agents.")
    everyone = (
        spec.round.min_devices if spec.clips_centrally else min(agents, spec.round.max_devices or agents)
    )
    rules = {
        "min_devices": everyone,
        "quorum": spec.round.quorum or (1.0 if spec.round.mode == "sync" else None),
    }
    return spec.model_copy(
        update={"rounds": rounds or spec.rounds, "round": spec.round.model_copy(update=rules)}
    )


def _arranged(
    path: Path, spec: JobSpec, data: str | None, dirichlet: float | None, agents: int, scratch: Path
) -> tuple[JobFile, list[str]]:
    """The job, and each agent's --data. To skew served data, it becomes the agents' own."""
    name = spec.data.local or "data"
    data = data.removeprefix(f"{name}=") if data else None
    if not (source := data or spec.data.train):
        raise PotluckError(
            f"{path} trains on the devices' own data. Give some to share out, with --data PATH."
        )
    served = not spec.data.local and dirichlet is None and spec.noise_level != "sample"
    if served and not data:
        return JobFile.of(path, spec, {}), ["none"] * agents
    (downloads := scratch / "downloads").mkdir()
    paths = locate(source, Path.cwd() if data else path.parent, downloads)
    spec = spec.model_copy(
        update={
            "data": spec.data.model_copy(
                update={"train": source if served else None, "local": None if served else name}
            )
        }
    )
    file = JobFile.of(path, spec, {(True, source): paths} if served else {})
    if served:
        return file, ["none"] * agents
    parts = share_out(
        paths,
        Fitter(spec).options,
        scratch / "parts",
        agents,
        spec.seed,
        dirichlet,
        in_order=bool(spec.data.window),
    )
    out.print(
        f"The agents' shares of the data: {', '.join(format(part['samples'], ',') for part in parts)} "
        "samples."
    )
    return file, [f"{name}={part['path']}" for part in parts]


def _arranged_for_script(
    path: Path, spec: JobSpec, data: str | None, dirichlet: float | None, agents: int, scratch: Path
) -> tuple[JobFile, list[str]]:
    """Only the script knows its data. So each agent gets a path of its own, or all are served the same."""
    if dirichlet is not None:
        raise PotluckError("--dirichlet cannot split a script's data. Make parts, and give --data 'parts/*'.")
    file, name = JobFile.of(path, spec, {}), spec.data.local or "data"
    source = data.removeprefix(f"{name}=") if data else file.by_hand and spec.data.local and str(file.by_hand)
    if not source:
        if spec.data.local:
            raise PotluckError(f"{path} trains on the devices' own data. Give some, with --data PATH.")
        return file, ["none"] * agents
    (downloads := scratch / "downloads").mkdir()
    if len(paths := named_by(source, Path.cwd(), downloads)) not in (1, agents):
        raise PotluckError(
            f"--data names {len(paths)} paths. Give one, or one for each of the {agents} --agents."
        )
    if len(paths) > 1:
        own = spec.model_copy(update={"data": DataSpec(local=name)})
        return JobFile.of(path, own, {}, paths), [f"{name}={one}" for one in paths]
    out.print("The demo serves this data to all agents. To give each its own, use --data 'parts/*'.")
    return JobFile.of(path, spec.model_copy(update={"data": DataSpec(train=str(paths[0]))}), {}), [
        "none"
    ] * agents


def _arranged_for_app(
    path: Path, spec: JobSpec, data: str | None, dirichlet: float | None, agents: int, _scratch: Path
) -> tuple[JobFile, list[str]]:
    """All agents get the same data. Their node's config says which part is whose."""
    if dirichlet is not None:
        raise PotluckError("--dirichlet cannot split an app's data. Name parts in --node-config.")
    if spec.data.local and not data:
        raise PotluckError(f"{path} runs on the devices' own data. Give some, with --data PATH.")
    if data and (spec.data.local or "=" in data):
        offer = data if "=" in data else f"{spec.data.local}={data}"
        return JobFile.of(path, spec, {}, [Path(offer.partition("=")[2])]), [offer] * agents
    return JobFile.of(path, apps.serving(spec, data) if data else spec, {}), ["none"] * agents


def _start(
    children: Children, home: CoordinatorHome, agents: list[list[str]], allowed: list[str], dashboard: bool
) -> None:
    """Each agent comes with its own options."""
    if home.in_use:
        raise PotluckError(f"another demo is running in {home.path.parent}. Give another --home.")
    out.print(f"Starting a coordinator and {count(len(agents), 'agent')} on this machine.")
    with home.occupied():
        (home.path / home.SERVER).unlink(missing_ok=True)
    children.start(
        "coordinator", "coordinator", "serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", *allowed
    )
    children.wait_until((home.path / home.SERVER).exists)
    if dashboard:
        children.start("dashboard", "coordinator", "dashboard", "--port", "0", home="coordinator")
        log = children.log("dashboard")
        children.wait_until(lambda: "\n" in log.read_text())
        out.print(log.read_text().splitlines()[0])
    with contextlib.closing(Client.find(home.path)) as client:
        invite = client.post("invites", uses=len(agents))
    threads = str(max(1, (os.cpu_count() or 1) // len(agents)))
    for number, own in enumerate(agents, start=1):
        options = [
            "--coordinator",
            invite["address"],
            "--name",
            f"agent-{number}",
            "--threads",
            threads,
            *allowed,
            *own,
        ]
        options += ["--on-battery", "--max-temperature", "150"]  # somebody is watching this short run
        children.start(f"agent-{number}", "edge_agent", "join", *options, POTLUCK_INVITE=invite["invite"])


def _check(children: Children, client: Client, job: str) -> None:
    """No other device will come, so a job that the agents cannot do must not wait for one."""
    children.check()
    status = client.get(job_path(job), since=2**30)
    if status["code"] == JobCode.APP_WAITING and not status["left_out"]:
        raise PotluckError(f"{status['reason']}. Give more --agents.")
    if status["left_out"] and status["code"] in (JobCode.WAITING, JobCode.APP_WAITING):
        logs = (children.log(name).read_text(errors="replace") for name in children.names)
        warnings = [line for log in logs for line in log.splitlines() if " warning: " in line]
        raise PotluckError(warnings[-1].partition(" warning: ")[2] if warnings else status["left_out"][0])


def _result(status: dict[str, Any], number: int) -> str:
    last, metric = status["rounds"][number - 1], status["settings"]["evaluate"].get("metric")
    if "code" in status["settings"] and not metric:
        metric = "accuracy" if last["test_accuracy"] is not None else next(iter(last["metrics"] or {}), None)
        metric = None if metric != "accuracy" and last["test_loss"] is not None else metric
    if last["merit"] is None and last["test_loss"] is None:
        loss = last["train_loss"]
        return "No score: that needs [data] test" if loss is None else f"Training loss: {loss:.4g}"
    if metric == "accuracy":
        return f"Test accuracy: {last['test_accuracy']:.1%}"
    metric = next((name for name in (metric, "rmse") if name in last["metrics"]), "loss")
    return f"Test {metric}: {last['metrics'].get(metric, last['test_loss']):.4g}"
