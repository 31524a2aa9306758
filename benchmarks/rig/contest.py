"""One job with local data, run by Potluck or by Flower, from the start of the server's process."""

import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import tomli_w

from benchmarks.rig import fashion
from benchmarks.rig.federation import Federation, free_port
from benchmarks.rig.process import Process, until
from benchmarks.rig.proxy import Link, Proxy

_PATIENCE, _PAUSE = 3000.0, 0.25
_BIN = Path(sys.executable).parent
# As `potluck.allocator` does for us, with wider limits. It more than halves Flower's time on loopback.
KEEP_MEMORY = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
}


class Mark(NamedTuple):
    """The end of a round. The first is of round 0, when the devices are ready."""

    seconds: float
    accuracy: float | None


@dataclass
class Contest:
    job: dict[str, Any]
    parts: list[Path]
    link: Link | None
    target: float = 2.0  # an accuracy that ends the run early
    counted: bool = False  # the devices get proxies, even with no link
    proxies: list[Proxy] = field(default_factory=list)

    def potluck(self) -> list[Mark]:
        with self._running() as (running, addresses):
            started = time.time()
            running.serve()
            for number, (part, address) in enumerate(
                zip(self.parts, addresses(running.address), strict=True)
            ):
                running.join(f"agent-{number}", f"--data=part={part}", address=address)
            job, marks = running.submit(self.job), list[Mark]()

            def scored() -> bool:
                status = running.status(job, since=len(marks) + 1)
                assert status["state"] != "failed", status["reason"]
                for round_ in status["rounds"]:
                    if round_["test_accuracy"] is None:
                        break
                    marks.append(Mark(time.time() - started, round_["test_accuracy"]))
                return self._over([Mark(0, None), *marks])

            if "test" in self.job["data"]:
                until(scored, _PATIENCE, _PAUSE)
            else:
                running.finish(job, _PATIENCE)
                for number in range(1, 1 + self.job["rounds"]):
                    # An assignment ends with its round's commit.
                    marks.append(Mark(running.assignments(job, number)[0]["ended_at"] - started, None))
            assert {round_["devices"] for round_ in running.status(job)["rounds"]} == {len(self.parts)}
            return [Mark(running.assignments(job, 1)[0]["issued_at"] - started, None), *marks]

    def start_server(self, allocator: dict[str, str] = KEEP_MEMORY) -> list[Mark]:
        with self._running() as (running, addresses):
            variables, target = {**self._prepare(running.folder), **allocator}, f"127.0.0.1:{free_port()}"
            started, program = time.time(), (sys.executable, "-m", "benchmarks.rig.flower.start_server")
            running.start(*program, target, variables=variables).expect("Evaluation|evaluation")
            for part, address in zip(self.parts, addresses(target), strict=True):
                running.start(*program, address, part, variables=variables)
            marks = self._follow(running, started)
            assert running.processes[0].output.count(" and 0 failures") >= len(marks) - 2
            return marks

    def superlink(self, module: str = "superlink") -> list[Mark]:
        with self._running() as (running, addresses):
            variables, started = self._prepare(running.folder), time.time()
            configs = [f'part="{part}"' for part in self.parts]
            run_on_superlink(running, addresses, _write_app(running.folder, module), configs, variables)
            marks = self._follow(running, started)
            assert not any("attempt failed" in node.output for node in running.processes[1:-1]), (
                "it had to resend"
            )
            return marks

    def _over(self, marks: list[Mark]) -> bool:
        return len(marks) > self.job["rounds"] or any((m.accuracy or 0) >= self.target for m in marks)

    @contextlib.contextmanager
    def _running(self) -> Iterator[tuple[Federation, Callable[[str], list[str]]]]:
        with contextlib.ExitStack() as stack:
            running = stack.enter_context(
                Federation(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            )
            stack.callback(end_descendants, running)

            def addresses(target: str) -> list[str]:
                """Each device has a link of its own."""
                if not (self.link or self.counted):
                    return [target] * len(self.parts)
                self.proxies = [stack.enter_context(Proxy(target, self.link)) for _ in self.parts]
                return [proxy.address for proxy in self.proxies]

            yield running, addresses

    def _prepare(self, folder: Path) -> dict[str, str]:
        (folder / "job.json").write_text(json.dumps(self.job))
        (folder / "rounds.jsonl").touch()
        test = fashion.load(fashion.TEST)
        np.savez(folder / "test.npz", x=test.x, y=test.y)
        return {
            "FLOWER_FOLDER": str(folder),
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }

    def _follow(self, running: Federation, started: float) -> list[Mark]:
        def ended() -> list[Mark] | None:
            lines = (running.folder / "rounds.jsonl").read_text().split("\n")[:-1]
            marks = [Mark(at - started, accuracy) for at, accuracy in map(json.loads, lines)]
            for process in () if self._over(marks) else running.processes:
                assert not process.popen.poll() and "Traceback" not in process.output, process.output[-4000:]
            return marks if self._over(marks) else None

        return until(ended, _PATIENCE, _PAUSE)


def run_on_superlink(
    running: Federation,
    addresses: Callable[[str], list[str]],
    app: Path,
    node_configs: list[str],
    given: dict[str, str],
    *options: str,
) -> Process:
    """Gives the process of `flwr run`, which prints the ServerApp's output."""
    folder, port = running.folder, free_port()
    variables = {
        **given,
        **KEEP_MEMORY,
        "PATH": f"{_BIN}{os.pathsep}{os.environ['PATH']}",
        "FLWR_HOME": str(folder),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.25",
    }
    connections = {"default": "contest", "contest": {"address": f"127.0.0.1:{port}", "insecure": True}}
    (folder / "config.toml").write_text(tomli_w.dumps({"superlink": connections}))
    server = running.start(_BIN / "flower-superlink", "--insecure", "--port", port, variables=variables)
    until(lambda: any(c.status == "LISTEN" for c in psutil.Process(server.popen.pid).net_connections()))
    for number, (config, address) in enumerate(
        zip(node_configs, addresses(f"127.0.0.1:{port}"), strict=True)
    ):
        node = "--insecure", "--superlink", address, "--port", free_port(), "--node-config", config
        own_home = {**variables, "FLWR_HOME": str(folder / f"node-{number}")}
        running.start(_BIN / "flower-supernode", *node, variables=own_home)
    return running.start(_BIN / "flwr", "run", app, "--stream", *options, variables=variables)


def _write_app(folder: Path, module: str) -> Path:
    (folder / "app").mkdir()
    (folder / "app" / "contest.py").write_text(
        f"from benchmarks.rig.flower.{module} import client, server\n__all__ = ['client', 'server']\n"
    )
    app = {
        "publisher": "potluck",
        "components": {"serverapp": "contest:server", "clientapp": "contest:client"},
    }
    project = {"project": {"name": "contest", "version": "1.0.0"}, "tool": {"flwr": {"app": app}}}
    (folder / "app" / "pyproject.toml").write_text(tomli_w.dumps(project))
    return folder / "app"


def end_descendants(running: Federation) -> None:
    """Flower's helper processes outlive a parent that is killed."""
    for process in running.processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = (
                psutil.Process(process.popen.pid).children(recursive=True)
                if process.popen.poll() is None
                else []
            )
            process.popen.kill()
            for member in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
