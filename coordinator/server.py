"""Starts a coordinator, and stops it in good order."""

import asyncio
import contextlib
import logging
import socket
from pathlib import Path

from coordinator.components import Components
from coordinator.devices.service import DeviceService, device_server
from coordinator.housekeeping import keep_house, save_all
from coordinator.http.server import OwnerServer
from coordinator.identity import Identity
from coordinator.listening import Options, Places
from coordinator.registry import Registry
from coordinator.release.service import ReleaseService
from coordinator.states import Admission
from coordinator.storage.backends import opened
from potluck.coordinator_home import KEY_FILE, CoordinatorHome
from potluck.errors import PotluckError, StorageError
from potluck.garbage import collect_seldom
from potluck.terminal import stop_signal
from potluck.transport.address import Address
from potluck.units import count
from protos.v1.release_pb2_grpc import add_ReleaseServicer_to_server

log = logging.getLogger(__name__)

_SAVING_SECONDS = 20


async def serve(home: CoordinatorHome, options: Options, http_socket: socket.socket) -> None:
    stop = stop_signal()
    _allow_many_connections()
    collect_seldom()
    folder = (options.identity or home.identity).absolute()
    with opened(home, options.places) as (registry, store):
        identity = _trusted_identity(folder, registry, options.replace_key)
        if identity.standing_invite:
            registry.invites.add_standing(identity.standing_invite.secret)
        await _run(Components(home, identity, options, registry, store), http_socket, stop)


def _trusted_identity(folder: Path, registry: Registry, replace_key: bool) -> Identity:
    """Devices trust one key, so serving with any other would lock them all out."""
    members = sum(n for state, n in registry.devices.admissions().items() if state != Admission.PENDING)
    refusal = (
        f"the registry has {count(members, 'device')}, and the key that devices trust is not in {folder}. "
        "Give its folder with --identity, or take it from a backup: tar -xf BACKUP -C HOME identity. "
        "If it is lost for good, add --replace-key, and invite everyone again."
    )
    guarded = members and not replace_key
    if guarded and not (folder / KEY_FILE).exists():
        raise PotluckError(refusal)
    identity = Identity.open(folder)
    pin = identity.certificate.pin.hex()
    if guarded and registry.metadata.pin() not in (None, pin):
        raise PotluckError(refusal)
    registry.metadata.set_pin(pin)
    return identity


async def _run(components: Components, http_socket: socket.socket, stop: asyncio.Event) -> None:
    home, options = components.home, components.options
    service = DeviceService(
        components.links,
        components.streams,
        components.downloads,
        components.updates,
        components.storage,
    )
    try:
        devices, port = device_server(service, components.identity, options.listen)
    except RuntimeError:
        raise PotluckError(f"cannot listen on {options.listen}. Choose another port with --listen.") from None
    releases = ReleaseService(components.wheel, components.registry, components.roster.pin)
    add_ReleaseServicer_to_server(releases, devices)
    listen = options.listen._replace(port=port)
    http = options.http._replace(port=http_socket.getsockname()[1])
    advertised = Address.parse(options.public_address, port) if options.public_address else listen
    owners = OwnerServer(components, advertised, authenticate=options.http_auth, tls=not http.is_loopback)

    async def open_doors() -> None:
        await components.models.worker.start()
        await components.models.states.aggregators.start()
        await components.driver.restore()  # every job is back before anyone can ask
        await devices.start()
        await components.storage.insist(lambda: _announce(components, listen, http))
        await asyncio.gather(
            keep_house(components),
            components.apps.run(),
            components.sweeps.run(),
            owners.serve([http_socket]),
        )

    tasks = [asyncio.ensure_future(work) for work in (stop.wait(), components.driver.run(), open_doors())]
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
        components.roster.stop()
        await devices.stop(grace=1)
        await components.roster.flush()
        with contextlib.suppress(TimeoutError):  # the log has it all, if not to the bit on another machine
            await asyncio.wait_for(save_all(components), _SAVING_SECONDS)
        await asyncio.gather(components.models.worker.stop(), components.models.states.aggregators.stop())
        with contextlib.suppress(StorageError):
            components.registry.heartbeat.beat({}, {}, running=False)


def _announce(components: Components, listen: Address, http: Address) -> None:
    local = http._replace(host="127.0.0.1") if http.is_wildcard else http
    url = f"{'http' if http.is_loopback else 'https'}://{local}"
    identity = str(components.identity.pem_file.parent)
    components.home.write_json(
        components.home.SERVER, {"url": url, "listen": str(listen), "identity": identity}
    )
    log.info("listening on %s for devices, and on %s for you", listen, url)
    at_home = components.options.places == Places()
    where = (
        components.home.path
        if at_home
        else f"{components.registry.database.backend.name} and {components.store.name}"
    )
    log.info("state is in %s. Next, in another terminal: coordinator invite", where)


def _allow_many_connections() -> None:
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource  # Windows has neither the module nor the limit

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 65536 if hard < 0 else min(hard, 65536)), hard))
