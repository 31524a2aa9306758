"""Starts a coordinator, keeps house while it runs, and stops it in good order."""

import asyncio
import contextlib
import logging
import os
import socket

import torch

from coordinator.api.device_service import DeviceService, device_server
from coordinator.api.owner_service import OwnerServer
from coordinator.home import CoordinatorHome
from coordinator.identity import Identity
from coordinator.listening import Options
from coordinator.parts import Parts
from coordinator.rounds import events
from potluck.errors import PotluckError
from potluck.terminal import stop_signal
from potluck.transport.address import Address

log = logging.getLogger(__name__)

_HOUSEKEEPING_SECONDS = 15.0
_SWEEP_SECONDS = 1.0


async def serve(home: CoordinatorHome, options: Options, http_socket: socket.socket) -> None:
    stop = stop_signal()
    torch.set_num_threads(max(1, (os.cpu_count() or 1) // 2))  # the worker has the other half
    identity_folder = (options.identity or home.identity).absolute()
    parts = Parts(home, Identity.open(identity_folder), options.auto_approve)
    service = DeviceService(parts.links, parts.streams, parts.downloads, parts.updates, parts.driver.storage)
    try:
        devices, port = device_server(service, parts.identity, options.listen)
    except RuntimeError:
        raise PotluckError(f"cannot listen on {options.listen}. Choose another port with --listen.") from None
    listen, http = (
        Address(options.listen.host, port),
        Address(options.http.host, http_socket.getsockname()[1]),
    )
    advertised = Address.parse(options.public_address, port) if options.public_address else listen
    owners = OwnerServer(parts, advertised, authenticate=options.http_auth, tls=not http.is_loopback)

    await parts.models.worker.start()
    await parts.driver.restore()
    tasks = [asyncio.create_task(work) for work in (parts.driver.run(), _sweep(parts), _keep_house(parts))]
    try:
        await parts.driver.mailbox.deliver(events.Tick())  # every job is back before anyone can ask
        await devices.start()
        serving = asyncio.create_task(owners.serve([http_socket]))
        local = Address("127.0.0.1", http.port) if http.is_wildcard else http
        url = f"{'http' if http.is_loopback else 'https'}://{local}"
        described = {"url": url, "listen": str(listen), "identity": str(identity_folder), "pid": os.getpid()}
        home.write_json(home.SERVER, described)
        log.info("listening on %s for devices, and on %s for you", listen, url)
        log.info("state is in %s. Next, in another terminal: coordinator invite", home.path)
        tasks.append(asyncio.create_task(_wait(stop)))
        done, _ = await asyncio.wait([*tasks, serving], return_when=asyncio.FIRST_COMPLETED)
        log.info("stopping")
        owners.should_exit = True
        await serving
        for task in done:
            task.result()
    finally:
        (home.path / home.SERVER).unlink(missing_ok=True)
        # The driver stops first. It would take the devices' leaving for churn, and close a round early.
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        parts.roster.stop()
        await devices.stop(grace=1)
        await parts.roster.flush()
        await parts.models.worker.stop()
        parts.registry.database.close()


async def _wait(event: asyncio.Event) -> None:
    await event.wait()


async def _sweep(parts: Parts) -> None:
    while True:
        await parts.driver.storage.insist(lambda: parts.store.sweep(parts.registry.jobs.blobs_in_use))
        await asyncio.sleep(_SWEEP_SECONDS)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(parts.driver.blobs_released.wait(), _HOUSEKEEPING_SECONDS)
        parts.driver.blobs_released.clear()


async def _keep_house(parts: Parts) -> None:
    def touch() -> None:
        links = list(parts.links.by_device.values())
        parts.registry.devices.touch({link.device.id: link.temperature for link in links})
        parts.uploads.forget_old()

    while True:
        await asyncio.sleep(_HOUSEKEEPING_SECONDS)
        parts.updates.forget_abandoned()
        await parts.driver.storage.insist(touch)
