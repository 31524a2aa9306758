"""Asks the coordinator for a device's standing and its models, beside the agent's own connection."""

from __future__ import annotations

import asyncio
import contextlib
from pathlib import Path
from typing import AsyncIterator

from edge_agent.home import AgentHome
from edge_agent.link.session import RefusedError, Session, open_session
from edge_agent.traffic.meter import PACKET_BYTES, SIGN_IN_BYTES, Meter
from potluck.errors import PotluckError
from potluck.files import hash_file, naming
from potluck.transport.address import Address
from potluck.transport.pinning import UnreachableError
from potluck.transport.protocol import MESSAGE_BYTES, SILENCE_SECONDS
from potluck.units import format_size
from protos.v1.device_pb2 import (
    ConnectReply,
    ConnectRequest,
    Hello,
    ModelFound,
    ModelRequest,
    PartRequest,
    Standing,
    StandingRequest,
)

_EXPORT_SECONDS = 1800.0  # the coordinator may first have a round to score


class Visit:
    def __init__(self, session: Session, meter: Meter) -> None:
        self._session, self._meter = session, meter

    async def standing(self) -> Standing:
        return (await self._ask(ConnectRequest(standing=StandingRequest()))).standing

    async def find(self, request: ModelRequest) -> ModelFound:
        return (await self._ask(ConnectRequest(model=request), _EXPORT_SECONDS)).model

    async def download(self, found: ModelFound, target: Path) -> None:
        """Of the model that was last found. It goes on from what `target` holds."""
        _, up, down = self._meter.usage
        with naming(target), target.open("ab") as file:
            if 0 < (most := self._meter.settings.monthly_traffic) < up + down + found.blob.size - file.tell():
                raise PotluckError(
                    f"the model takes {format_size(found.blob.size)}, which would pass this month's "
                    f"{format_size(most)}. `edge-agent set --monthly-traffic SIZE` allows more."
                )
            while (left := found.blob.size - file.tell()) > 0:
                length = min(left, self._meter.piece("down", MESSAGE_BYTES // 2))
                await asyncio.sleep(self._meter.wait_for("down", length))
                part = (
                    await self._ask(ConnectRequest(part=PartRequest(offset=file.tell(), length=length)))
                ).part
                if not part:
                    break
                file.write(part)
        if hash_file(target) != found.blob.sha256.hex():
            target.unlink()
            raise UnreachableError("the model did not arrive whole. Try again.")

    async def _ask(self, request: ConnectRequest, patience: float = 5 * SILENCE_SECONDS) -> ConnectReply:
        self._session.send(request)
        reply = await _reply(self._session, patience)
        self._meter.count("up", PACKET_BYTES + request.ByteSize())
        self._meter.count("down", PACKET_BYTES + reply.ByteSize())
        return reply


@contextlib.asynccontextmanager
async def visiting(home: AgentHome) -> AsyncIterator[Visit]:
    settings = home.joined()
    address, meter = Address.parse(settings.coordinator), Meter(home, settings)
    async with open_session(
        address, settings.pinned_key, home.key(), lambda: Hello(purpose=Hello.PURPOSE_VISIT)
    ) as session:
        meter.count("down", SIGN_IN_BYTES)
        try:
            if (await _reply(session, SILENCE_SECONDS)).HasField("pending"):
                raise RefusedError("the owner has yet to approve this device.")
            yield Visit(session, meter)
        finally:
            meter.save()


async def _reply(session: Session, patience: float) -> ConnectReply:
    try:
        reply = await asyncio.wait_for(session.read(), patience)
    except asyncio.TimeoutError:
        raise UnreachableError(f"{session.address} does not answer.") from None
    if reply is None:
        raise UnreachableError(f"lost the connection to {session.address}.")
    return reply
