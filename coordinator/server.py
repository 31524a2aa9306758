"""Starts a coordinator, and stops it in good order."""

import asyncio
import contextlib
import logging
import os
import socket
from pathlib import Path

import torch

from coordinator.api.device_service import DeviceService, device_server
from coordinator.api.owner_service import OwnerServer
from coordinator.backends import opened
from coordinator.housekeeping import keep_house
from coordinator.identity import Identity
from coordinator.listening import Options, Places
from coordinator.parts import Parts
from coordinator.registry import Registry
from coordinator.states import Admission
from potluck.allocator import keep_freed_memory
from potluck.coordinator_home import KEY_FILE, CoordinatorHome
from potluck.errors import PotluckError, StorageError
from potluck.terminal import stop_signal
from potluck.transport.address import Address
from potluck.units import count

log = logging.getLogger(__name__)


async def serve(home: CoordinatorHome, options: Options, http_socket: socket.socket) -> None:
    stop = stop_signal()
    keep_freed_memory()
    torch.set_num_threads(max(1, (os.cpu_count() or 1) // 2))  # the worker has the other half
    _allow_many_connections()
    folder = (options.identity or home.identity).absolute()
    with opened(home, options.places) as (registry, store):
        identity = _trusted_identity(folder, registry, options.replace_key)
        if identity.standing_invite:
            registry.invites.add_standing(identity.standing_invite.secret)
        await _run(Parts(home, identity, options, registry, store), http_socket, stop)


def _trusted_identity(folder: Path, registry: Registry, replace_key: bool) -> Identity:
    """Devices trust one key, so serving with any other would lock them all out."""
    members = sum(n for state, n in registry.devices.admissions().items() if state != Admission.PENDING)
    refusal = (
        f"the registry has {count(members, 'device')}, and the key that devices trust is not in {folder}. "
        "Give its folder with --identity, or restore a backup. If it is lost for good, add --replace-key, "
        "and invite everyone again."
    )
    guarded = members and not replace_key
    if guarded and not (folder / KEY_FILE).exists():
        raise PotluckError(refusal)
    identity = Identity.open(folder)
    pin = identity.certificate.pin.hex()
    if guarded and registry.custody.pin() not in (None, pin):
        raise PotluckError(refusal)
    registry.custody.set_pin(pin)
    return identity


async def _run(parts: Parts, http_socket: socket.socket, stop: asyncio.Event) -> None:
    home, options = parts.home, parts.options
    service = DeviceService(parts.links, parts.streams, parts.downloads, parts.updates, parts.driver.storage)
    try:
        devices, port = device_server(service, parts.identity, options.listen)
    except RuntimeError:
        raise PotluckError(f"cannot listen on {options.listen}. Choose another port with --listen.") from None
    listen = options.listen._replace(port=port)
    http = options.http._replace(port=http_socket.getsockname()[1])
    advertised = Address.parse(options.public_address, port) if options.public_address else listen
    owners = OwnerServer(parts, advertised, authenticate=options.http_auth, tls=not http.is_loopback)

    async def open_doors() -> None:
        await parts.models.worker.start()
        await parts.driver.restore()  # every job is back before anyone can ask
        await devices.start()
        await parts.driver.storage.insist(lambda: _announce(parts, listen, http))
        await asyncio.gather(keep_house(parts), owners.serve([http_socket]))

    tasks = [asyncio.ensure_future(work) for work in (stop.wait(), parts.driver.run(), open_doors())]
    try:
        for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
            task.result()
        log.info("stopping")
    finally:
        (home.path / home.SERVER).unlink(missing_ok=True)
        if owners.started:
            await owners.shutdown()
        # The driver stops before the devices go. It would take that for churn, and close a round early.
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        parts.roster.stop()
        await devices.stop(grace=1)
        await parts.roster.flush()
        await parts.models.worker.stop()
        with contextlib.suppress(StorageError):
            parts.registry.pulse.beat({}, {}, running=False)


def _announce(parts: Parts, listen: Address, http: Address) -> None:
    local = http._replace(host="127.0.0.1") if http.is_wildcard else http
    url = f"{'http' if http.is_loopback else 'https'}://{local}"
    identity = str(parts.identity.pem_file.parent)
    parts.home.write_json(parts.home.SERVER, {"url": url, "listen": str(listen), "identity": identity})
    log.info("listening on %s for devices, and on %s for you", listen, url)
    at_home = parts.options.places == Places()
    where = parts.home.path if at_home else f"{parts.registry.database.backend.name} and {parts.store.name}"
    log.info("state is in %s. Next, in another terminal: coordinator invite", where)


def _allow_many_connections() -> None:
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource  # Windows has neither the module nor the limit

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 65536 if hard < 0 else min(hard, 65536)), hard))
