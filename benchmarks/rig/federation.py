"""A coordinator and its agents, each a real process, run as users run them."""

import json
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import tomli_w

from benchmarks.rig.process import PATIENCE, Process, environment, until
from coordinator.cli.submitting import JobFile
from coordinator.states import JobState
from potluck.client.http import Client, job_path

COORDINATOR = (sys.executable, "-m", "coordinator")
AGENT = (sys.executable, "-m", "edge_agent")


def run(*command: object, variables: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    parts = [str(part) for part in command]
    return subprocess.run(parts, env=environment(variables), capture_output=True, text=True, timeout=PATIENCE)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Federation:
    server: Process
    client: Client

    def __init__(self, folder: Path) -> None:
        self.folder, self.home = folder, folder / "coordinator"
        self.address = "127.0.0.1:0"
        self.processes: list[Process] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.popen.kill()
        for process in self.processes:
            process.wait()

    def start(self, *command: object, variables: Mapping[str, str] | None = None) -> Process:
        self.processes.append(Process(command, variables))
        return self.processes[-1]

    def serve(self, *options: object, program: Sequence[object] = COORDINATOR) -> Self:
        """After the first time, on the same port."""
        where = "--home", self.home, "--listen", self.address, "--http", "127.0.0.1:0"
        self.server = self.start(*program, "serve", *where, *options)
        self.address = self.server.expect(r"listening on (\S+)")[1]
        self.client = Client.find(self.home)
        return self

    def cli(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        return run(*COORDINATOR, *arguments, "--home", self.home)

    def dashboard(self, *options: object) -> str:
        """Starts one, and gives its URL."""
        started = self.start(
            *COORDINATOR, "dashboard", "--port", 0, "--no-browser", "--home", self.home, *options
        )
        return f"http://127.0.0.1:{started.expect(r'http://[^:]+:([0-9]+)')[1]}"

    def invite(self, **limits: object) -> str:
        return str(self.client.post("invites", **limits)["invite"])

    def join(
        self, name: str, *options: object, address: str | None = None, program: Sequence[object] = AGENT
    ) -> Process:
        where = "--home", self.folder / name, "--coordinator", address or self.address
        return self.start(
            *program, "join", *where, "--invite", self.invite(), "--name", name, "--threads", 1, *options
        )

    def rejoin(self, name: str) -> Process:
        return self.start(*AGENT, "join", "--home", self.folder / name)

    def agent_cli(self, name: str, *arguments: object) -> subprocess.CompletedProcess[str]:
        return run(*AGENT, *arguments, "--home", self.folder / name)

    def agent_status(self, name: str) -> dict[str, Any]:
        return dict(json.loads(self.agent_cli(name, "status", "--json").stdout))

    def devices(self) -> dict[str, dict[str, Any]]:
        return {device["name"]: device for device in self.client.get("devices")}

    def await_online(self, count: int) -> None:
        until(lambda: sum(device["state"] == "online" for device in self.client.get("devices")) >= count)

    def job_file(self, settings: Mapping[str, Any]) -> Path:
        path = self.folder / f"{settings.get('name', 'job')}.toml"
        path.write_text(tomli_w.dumps(settings))
        return path

    def submit(self, settings: Mapping[str, Any], rounds: int | None = None) -> str:
        return str(JobFile.read(self.job_file(settings)).submit(self.client, rounds)["id"])

    def status(self, job: str, since: int = 1) -> dict[str, Any]:
        return dict(self.client.get(job_path(job), since=since))

    def brief_status(self, job: str) -> dict[str, Any]:
        return self.status(job, since=2**30)

    def finish(self, job: str, patience: float = PATIENCE) -> dict[str, Any]:
        """Waits until the job has stopped, for whatever reason."""

        def stopped() -> bool:
            status = self.brief_status(job)
            return not JobState(status["state"]).active and not status["stalled"]

        until(stopped, patience, pause=0.1 if patience <= PATIENCE else 1.0)  # asking costs the server CPU
        return self.status(job)

    def assignments(self, job: str, number: int) -> list[dict[str, Any]]:
        return list(self.client.get(job_path(job, "rounds", str(number), "assignments")))

    def export(self, job: str, **query: object) -> Path:
        path = self.folder / f"{job[:8]}.safetensors"
        self.client.download(job_path(job, "model"), path, private=False, **query)
        return path
