"""Short calls on the coordinator that take no work."""

from __future__ import annotations

import asyncio

from edge_agent.home import AgentHome
from edge_agent.link.session import open_session
from edge_agent.settings import Settings
from potluck.transport.address import Address
from potluck.transport.pinning import UnreachableError
from potluck.transport.protocol import SILENCE_SECONDS
from protos.v1.device_pb2 import ConnectReply, Hello


def call_briefly(home: AgentHome, settings: Settings, purpose: Hello.Purpose) -> ConnectReply | None:
    address = Address.parse(settings.coordinator)

    async def call() -> ConnectReply | None:
        async with open_session(
            address, settings.pinned_key, home.key(), lambda: Hello(purpose=purpose)
        ) as session:
            try:
                return await asyncio.wait_for(session.read(), SILENCE_SECONDS)
            except asyncio.TimeoutError:
                raise UnreachableError(f"{address} does not answer.") from None

    return asyncio.run(call())
