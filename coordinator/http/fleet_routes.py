"""/v1/devices and /v1/invites."""

import asyncio
import socket
import time

import psutil
from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict

from coordinator.components import Components
from coordinator.http.views import ConnectionView, DeviceView, InviteView, NewInvite, ObstacleView
from coordinator.registry.devices import History
from coordinator.registry.tables import DeviceRow
from coordinator.release.installers import Shell, installer
from coordinator.release.wheel import NO_WHEEL
from potluck.errors import PotluckError
from potluck.job.quantities import Count, Duration
from potluck.transport.address import Address
from potluck.transport.tokens import Token

_LISTED_CONNECTIONS = 1000
_VIRTUAL = ("docker", "br-", "veth", "virbr")


class InviteRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")
    uses: Count = 1
    expires: Duration = 7 * 86400
    installer: Shell | None = None


class InviteWithInstaller(NewInvite):
    installer: str | None


def fleet_routes(components: Components, advertised: Address) -> APIRouter:
    router, registry, roster = APIRouter(tags=["fleet"]), components.registry, components.roster

    async def views(rows: list[DeviceRow]) -> list[DeviceView]:
        histories, links = await asyncio.to_thread(registry.devices.histories), roster.links.by_device
        return [
            DeviceView.of(row, links.get(row.id), histories.get(row.id, History()), roster.pin)
            for row in rows
        ]

    @router.get("/devices")
    async def devices() -> list[DeviceView]:
        return await views(await asyncio.to_thread(registry.devices.all))

    @router.get("/devices/{device}/connections")
    async def connections(device: str) -> list[ConnectionView]:
        """Newest first."""
        rows = await asyncio.to_thread(
            registry.devices.connections, (await roster.find(device)).id, _LISTED_CONNECTIONS
        )
        return [ConnectionView.model_validate(row) for row in rows]

    @router.get("/devices/{device}/obstacles")
    async def obstacles(device: str) -> list[ObstacleView]:
        """The active jobs that it cannot take part in, while it is online."""
        found = components.driver.view.obstacles((await roster.find(device)).id, time.monotonic())
        return [ObstacleView(job_id=job.id, job_name=job.name, reason=reason) for job, reason in found]

    @router.post("/devices/{device}/approve")
    async def approve(device: str) -> DeviceView:
        return (await views([await roster.approve(device)]))[0]

    @router.post("/devices/{device}/revoke")
    async def revoke(device: str) -> DeviceView:
        return (await views([await roster.revoke(device)]))[0]

    @router.post("/invites", status_code=201)
    def invite(body: InviteRequest) -> InviteWithInstaller:
        """With `installer`, the reply has the text of a file that installs the agent and joins."""
        wheel = components.wheel
        if body.installer and wheel is None:
            raise PotluckError(NO_WHEEL)
        token = Token.new("invite", roster.pin)
        row = registry.invites.add(token.secret, body.uses, body.expires)
        address = _own_address(advertised.port) if advertised.is_wildcard else advertised
        shown = f'"{address}"' if ":" in address.host else address  # shells expand brackets
        command = f"edge-agent join --coordinator {shown} --invite {token.reveal()}"
        return InviteWithInstaller(
            id=row.id,
            invite=token.reveal(),
            address=str(address),
            command=command,
            expires_at=row.expires_at,
            warning=_reach_warning(address),
            installer=installer(body.installer, address, token, wheel) if body.installer and wheel else None,
        )

    @router.get("/invites")
    def invites() -> list[InviteView]:
        return [InviteView.model_validate(row) for row in registry.invites.all()]

    @router.post("/invites/{invite}/revoke")
    def revoke_invite(invite: str) -> InviteView:
        return InviteView.model_validate(registry.invites.revoke(invite))

    return router


def _own_address(port: int) -> Address:
    """The best of this machine's addresses. Nothing is sent to find it."""
    up = {name for name, stats in psutil.net_if_stats().items() if stats.isup}
    ranked = [((True, True, True), Address("127.0.0.1", port))]
    for name, entries in psutil.net_if_addrs().items():
        for address in (Address(entry.address, port) for entry in entries if entry.family == socket.AF_INET):
            if name in up and address.ip and not address.is_loopback:
                ranked.append(
                    ((not address.ip.is_global, address.ip.is_link_local, name.startswith(_VIRTUAL)), address)
                )
    return min(ranked, key=lambda pair: pair[0])[1]


def _reach_warning(address: Address) -> str | None:
    if address.is_loopback:
        reach = "on this machine. For other machines, drop --listen from `coordinator serve`"
    elif (address.ip and not address.ip.is_global) or address.host.endswith((".local", ".lan", ".internal")):
        reach = "inside your own network or VPN"
    else:
        return None
    return (
        f"{address.host} is a private address, and works only {reach}. For friends elsewhere, forward "
        f"TCP port {address.port} to this machine, and start `coordinator serve` with --public-address HOST."
    )
