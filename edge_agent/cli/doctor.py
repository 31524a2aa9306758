"""Checks, one by one, everything that an agent needs."""

from __future__ import annotations

import asyncio
import shutil
import socket
import tempfile
from pathlib import Path
from typing import Callable, Iterator, NamedTuple

import psutil

from edge_agent.data.offers import LocalData
from edge_agent.home import AgentHome
from edge_agent.link.short_calls import call_briefly
from edge_agent.machine.hardware import check_machine
from edge_agent.machine.jetson import find_jetson
from edge_agent.settings import Settings, parse_accelerators
from potluck.errors import PotluckError, first_line
from potluck.sandbox import kinds
from potluck.transport.address import Address
from potluck.transport.pinning import fetch_certificate
from potluck.transport.protocol import pairing_code
from potluck.transport.worker import WorkerProcess
from potluck.units import count, format_size
from protos.v1.device_pb2 import Hello
from protos.v1.worker_pb2 import Probe, WorkerReply, WorkerRequest

_LEAST_MEMORY = _LEAST_DISK = 500_000_000


class Finding(NamedTuple):
    check: str
    result: str  # "ok", "failed" or "skipped"
    detail: str


def examine(home: AgentHome, settings: Settings) -> Iterator[Finding]:
    doctor = _Doctor(home, settings)
    machine = {"GPU": doctor.gpu, "memory": doctor.memory, "disk": doctor.disk, "data": doctor.data}
    for name, check in machine.items():
        yield _run(name, check)
    if kinds.available():
        yield _run("sandbox", doctor.sandbox)
    else:
        fate = "run unprotected, as you allowed" if settings.allow_unsandboxed_models else "do not come here"
        yield Finding(
            "sandbox", "skipped", f"none found, so TorchScript jobs {fate}. On Linux, install bubblewrap"
        )
    obstacle = "" if settings.coordinator else "this device has not joined; give --coordinator HOST"
    for name, check in {
        "DNS": doctor.dns,
        "TCP": doctor.tcp,
        "TLS": doctor.tls,
        "enrolment": doctor.enrolment,
    }.items():
        finding = Finding(name, "skipped", obstacle) if obstacle else _run(name, check)
        obstacle = f"{name} failed" if finding.result == "failed" else obstacle
        yield finding


def _run(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, "ok", check())
    except PotluckError as error:
        return Finding(name, "failed", str(error))


class _Doctor:
    def __init__(self, home: AgentHome, settings: Settings) -> None:
        self._home, self._settings = home, settings

    @property
    def _address(self) -> Address:
        return Address.parse(self._settings.coordinator)

    def _ask(self, accelerator: str, request: WorkerRequest | None = None) -> WorkerReply:
        async def ask() -> WorkerReply:
            probe = WorkerRequest(probe=Probe(accelerator=accelerator, threads=1))
            worker = WorkerProcess("edge_agent.worker", greeting=probe)
            try:
                return await worker.call(request or probe)
            finally:
                await worker.stop()

        return asyncio.run(ask())

    def sandbox(self) -> str:
        first = parse_accelerators(self._settings.accelerator)[0]
        kind = self._ask(first, WorkerRequest(try_sandbox=True)).text
        return f"{kind}; a training step ran inside, and it reached neither files nor the network"

    def gpu(self) -> str:
        check_machine(accelerators := parse_accelerators(self._settings.accelerator))
        probes = [self._ask(wanted).probed for wanted in accelerators]
        for probed in probes:
            if probed.notice:
                raise PotluckError(probed.notice)
        names = ", ".join(probed.chosen.name for probed in probes)
        ran = f"a training step ran on {names}, with torch {probes[0].torch}"
        ran += f" ({jetson})" if (jetson := find_jetson()) else ""
        return f"none in use; {ran}" if probes[0].chosen.id == "cpu" else ran

    def memory(self) -> str:
        memory = psutil.virtual_memory()
        if memory.available < _LEAST_MEMORY:
            raise PotluckError(f"only {format_size(memory.available)} is free. Close other programs.")
        return f"{format_size(memory.available)} of {format_size(memory.total)} free"

    def disk(self) -> str:
        free = shutil.disk_usage(
            next(p for p in (self._home.path, *self._home.path.parents) if p.exists())
        ).free
        if free < _LEAST_DISK:
            raise PotluckError(f"only {format_size(free)} is free for {self._home.path}. Make room.")
        return f"{format_size(free)} free"

    def data(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            offers = LocalData(self._settings.data, Path(folder) / "fetched").offers()
        return (
            ", ".join(f"{offer.name}: {count(offer.samples, 'sample')}" for offer in offers) or "none offered"
        )

    def dns(self) -> str:
        try:
            found = socket.getaddrinfo(*self._address, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise PotluckError(
                f"cannot find the host {self._address.host}. Check its spelling, and the network."
            ) from None
        return ", ".join(sorted({str(entry[4][0]) for entry in found}))

    def tcp(self) -> str:
        try:
            socket.create_connection(self._address, 10).close()
        except OSError as error:
            raise PotluckError(
                f"cannot reach {self._address}: {first_line(error).lower()}. Ask the owner whether "
                "`coordinator serve` is running, and the port is forwarded."
            ) from None
        return f"{self._address} accepts connections"

    def tls(self) -> str:
        fetch_certificate(self._address, self._settings.pinned_key)
        return "the coordinator has the expected key" if self._settings.pin else "a coordinator answers"

    def enrolment(self) -> str:
        pin = self._settings.pinned_key
        if pin is None:
            raise PotluckError("this device has not joined. Run the `edge-agent join` line from the owner.")
        reply = call_briefly(self._home, self._settings, Hello.PURPOSE_CHECK)
        if reply is None or not reply.HasField("welcome"):
            code = pairing_code(pin, self._home.key().public_key().public_bytes_raw())
            raise PotluckError(f"waiting for approval. Tell the owner this code: {code}")
        return f'approved as "{self._settings.name}"'
