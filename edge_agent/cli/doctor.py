"""Checks, one by one, everything that an agent needs."""

from __future__ import annotations

import asyncio
import hashlib
import platform
import shutil
import socket
import sys
import tempfile
from pathlib import Path
from typing import Callable, Iterator, NamedTuple

import psutil

from edge_agent.data.offers import LocalData
from edge_agent.home import AgentHome
from edge_agent.link.short_calls import call_briefly
from edge_agent.machine.hardware import check_machine
from edge_agent.machine.jetson import find_jetson
from edge_agent.machine.nvidia import cards
from edge_agent.settings import Settings, parse_accelerators
from potluck import __version__
from potluck.errors import PotluckError, first_line, in_plain_words
from potluck.files import hash_file, write_file
from potluck.sandbox import kinds
from potluck.transport.address import Address
from potluck.transport.pinning import fetch_certificate
from potluck.transport.protocol import pairing_code
from potluck.transport.worker import WorkerProcess
from potluck.units import count, format_size
from protos.v1.device_pb2 import Hello
from protos.v1.worker_pb2 import Probe, Probed, WorkerRequest

_LEAST_MEMORY = _LEAST_DISK = 500_000_000
_TRIAL_BYTES = bytes(range(256)) * 8000 + b"\r\n\x1a"  # with what text mode would change
_SELF_TESTS = ("libraries", "steps", "replicas", "sandbox")


class Finding(NamedTuple):
    check: str
    result: str  # "ok", "failed" or "skipped"
    detail: str


def examine(home: AgentHome, settings: Settings) -> Iterator[Finding]:
    doctor = _Doctor(home, settings)
    yield _run("system", doctor.system)
    yield from _with_torch(parse_accelerators(settings.accelerator), settings)
    for name, check in {"memory": doctor.memory, "disk": doctor.disk, "data": doctor.data}.items():
        yield _run(name, check)
    if settings.trust.owner_code:
        yield _run("scripts", doctor.scripts)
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


def _with_torch(accelerators: list[str], settings: Settings) -> list[Finding]:
    """Each accelerator is tried in a worker, as a job would be."""

    async def try_out(accelerator: str) -> list[Finding]:
        probe = WorkerRequest(probe=Probe(accelerator=accelerator, threads=1, gpu_memory=settings.gpu_memory))
        worker = WorkerProcess("edge_agent.worker", greeting=probe)

        async def self_test(name: str) -> Finding:
            if name == "sandbox" and not kinds.available():
                return _no_sandbox(settings)
            try:
                return Finding(name, "ok", (await worker.call(WorkerRequest(self_test=name))).text)
            except (PotluckError, OSError) as error:
                return Finding(name, "failed", in_plain_words(error))

        try:
            check_machine([accelerator])
            probed = (await worker.call(probe)).probed
            waiting.extend(probed.others)
            return [_gpu(probed), *[await self_test(name) for name in _SELF_TESTS]]
        except (PotluckError, OSError) as error:
            skipped = [Finding(name, "skipped", "GPU failed") for name in _SELF_TESTS]
            return [Finding("GPU", "failed", in_plain_words(error)), *skipped]
        finally:
            await worker.stop()

    waiting = list(accelerators)
    findings: list[Finding] = []
    while waiting:
        findings += [finding for finding in asyncio.run(try_out(waiting.pop(0))) if finding not in findings]
    return findings


def _gpu(probed: Probed) -> Finding:
    if probed.notice:
        return Finding("GPU", "failed", probed.notice)
    chosen = probed.chosen
    ran = f"a training step ran on {chosen.name}, with torch {probed.torch}"
    return Finding(
        "GPU", "ok", f"none in use; {ran}" if chosen.id == "cpu" else f"{ran}; {format_size(chosen.memory)}"
    )


def _no_sandbox(settings: Settings) -> Finding:
    fate = "run unprotected, as you allowed" if settings.allow_unsandboxed_models else "do not come here"
    advice = ". Install bubblewrap" if sys.platform == "linux" else ""
    return Finding("sandbox", "skipped", f"none found, so TorchScript jobs {fate}{advice}")


class _Doctor:
    def __init__(self, home: AgentHome, settings: Settings) -> None:
        self._home, self._settings = home, settings

    @property
    def _address(self) -> Address:
        return Address.parse(self._settings.coordinator)

    def system(self) -> str:
        parts = [f"Potluck {__version__}", f"Python {platform.python_version()}", platform.platform()]
        return "; ".join(map(str, [*parts, *filter(None, [find_jetson()]), *cards()]))

    def memory(self) -> str:
        memory = psutil.virtual_memory()
        if memory.available < _LEAST_MEMORY:
            raise PotluckError(f"only {format_size(memory.available)} is free. Close other programs.")
        return f"{format_size(memory.available)} of {format_size(memory.total)} free"

    def disk(self) -> str:
        folder = next(p for p in (self._home.path, *self._home.path.parents) if p.exists())
        free = shutil.disk_usage(folder).free
        if free < _LEAST_DISK:
            raise PotluckError(f"only {format_size(free)} is free for {self._home.path}. Make room.")
        try:
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                write_file(path := Path(scratch, "trial"), _TRIAL_BYTES)
                intact = hash_file(path) == hashlib.sha256(_TRIAL_BYTES).hexdigest()
        except OSError as error:
            raise PotluckError(f"cannot write in {folder}: {first_line(error).lower()}.") from None
        if not intact:
            raise PotluckError(f"a file in {folder} reads back changed. Check the disk.")
        return f"{format_size(free)} free, and a file reads back as it was written"

    def data(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            offers = LocalData(self._settings.data, Path(folder) / "fetched").offers(
                self._settings.trust.owner_code
            )
        return (
            ", ".join(f"{offer.name}: {count(offer.samples, 'sample')}" for offer in offers) or "none offered"
        )

    def scripts(self) -> str:
        if kind := kinds.for_scripts():
            return f"the owner's scripts run in {kind}"
        if self._settings.allow_unsandboxed_code:
            return "the owner's scripts run with no sandbox, as you allowed"
        install = "Install bubblewrap, or give" if sys.platform == "linux" else "Give"
        raise PotluckError(
            f"no sandbox for scripts works here. {install} --allow-unsandboxed-code if you trust the owner."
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
