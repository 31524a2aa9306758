"""A whole federation on this machine: a real coordinator, and real agents over TLS."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from coordinator.cli.exporting import export_format
from coordinator.cli.submitting import JobFile, describe
from coordinator.cli.tables import traffic_line
from coordinator.cli.watching import watch
from potluck.client.http import Client, job_path
from potluck.coordinator_home import CoordinatorHome
from potluck.errors import PotluckError
from potluck.export_files import check_replaceable, replacing_export
from potluck.terminal import EXIT_WITH_INPUT, out
from potluck.units import count

SAMPLE = Path(__file__).parent.parent / "sample"
_STARTING_SECONDS = 300


def run_demo(agents: int, rounds: int, output: Path, folder: Path | None, dashboard: bool) -> None:
    started, model_format = time.monotonic(), export_format(output)
    check_replaceable(output)
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(number, signal.default_int_handler)  # so that the children are stopped too
    with contextlib.ExitStack() as stack:
        folder = folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="potluck-demo-")))
        children = stack.enter_context(_Children(folder).running())
        home = CoordinatorHome(folder / "coordinator")
        if home.in_use:
            raise PotluckError(f"another demo is running in {folder}. Give another --home.")

        out.print(f"Starting a coordinator and {count(agents, 'agent')} on this machine.")
        with home.occupied():
            (home.path / home.SERVER).unlink(missing_ok=True)
        children.start(
            "coordinator", "coordinator", "serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"
        )
        children.wait_until((home.path / home.SERVER).exists)

        if dashboard:
            children.start("dashboard", "coordinator", "dashboard", "--port", "0", home="coordinator")
            log = children.log("dashboard")
            children.wait_until(lambda: "\n" in log.read_text())
            out.print(log.read_text().splitlines()[0])

        client = Client.find(home.path)
        invite = client.post("invites", uses=agents)
        threads = str(max(1, (os.cpu_count() or 1) // agents))
        for number in range(1, agents + 1):
            options: tuple[str, ...] = (
                "--coordinator",
                invite["address"],
                "--name",
                f"agent-{number}",
                "--threads",
                threads,
            )
            options += ("--on-battery", "--max-temperature", "150")  # somebody is watching this short run
            children.start(f"agent-{number}", "edge_agent", "join", *options, POTLUCK_INVITE=invite["invite"])

        file = JobFile.read(SAMPLE / "job.toml")
        everyone = file.spec.round.model_copy(update={"min_devices": agents})
        spec = file.spec.model_copy(update={"rounds": rounds, "round": everyone})
        job = JobFile(file.path, spec, file.data).submit(client)
        out.print(f"Training an MLP on a sample of Fashion-MNIST: {describe(job)}.")
        children.wait_until(lambda: sum(d["state"] == "online" for d in client.get("devices")) >= agents)

        watch(lambda: Client.find(home.path), job["id"], 1, None, out, children.check)
        results = client.get(job_path(job["id"]))["rounds"]
        with replacing_export(output) as fresh:
            client.download(job_path(job["id"], "model"), fresh, format=model_format)
        out.print(traffic_line(results))
        out.print(
            f"Test accuracy: {results[-1]['test_accuracy']:.1%}, "
            f"after {time.monotonic() - started:.0f} s in all."
        )
        out.print(f"The model is in {output.absolute()}, and loads in plain PyTorch.")
        if dashboard:
            out.print("The dashboard stays up until Ctrl-C.")
            with contextlib.suppress(KeyboardInterrupt):
                while True:
                    children.check()
                    time.sleep(0.5)


class _Children:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    @contextlib.contextmanager
    def running(self) -> Iterator["_Children"]:
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            yield self
        finally:
            for process in self._processes.values():
                process.terminate()
            for process in self._processes.values():
                try:
                    process.wait(10)
                except subprocess.TimeoutExpired:
                    process.kill()
                    process.wait()

    def log(self, name: str) -> Path:
        return self._folder / f"potluck-demo-{name}.log"

    def start(self, name: str, module: str, *arguments: str, home: str = "", **variables: str) -> None:
        # The user's own POTLUCK_ settings are for their real federation.
        environment = {key: value for key, value in os.environ.items() if not key.startswith("POTLUCK_")}
        with self.log(name).open("wb") as log:
            self._processes[name] = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    module,
                    *arguments,
                    "--home",
                    str(self._folder / (home or name)),
                ],
                env={**environment, **variables, EXIT_WITH_INPUT: "1"},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )

    def check(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                lines = self.log(name).read_text(errors="replace").splitlines()
                raise PotluckError(
                    f"the demo's {name} stopped: {lines[-1] if lines else 'it gave no reason'}"
                )

    def wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _STARTING_SECONDS
        while not condition():
            self.check()
            if time.monotonic() > deadline:
                raise PotluckError("the demo did not start in time. Try fewer --agents.")
            time.sleep(0.1)
