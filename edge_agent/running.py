"""Keeps an agent running, and starts it afresh for the options that it cannot take up as it runs."""

from __future__ import annotations

import contextlib
import functools
import logging

from edge_agent.agent import Agent, Terms
from edge_agent.control import Change, Control
from edge_agent.data.offers import OfferError
from edge_agent.home import AgentHome
from edge_agent.settings import Settings
from edge_agent.traffic.meter import Meter
from edge_agent.traffic.relay import relaying
from potluck.errors import PotluckError, in_plain_words
from potluck.terminal import stop_signal

log = logging.getLogger(__name__)


async def keep_running(home: AgentHome, settings: Settings, terms: Terms) -> None:
    """A change that the agent cannot start with is refused, and it goes on as it was."""
    stop, control, meter = stop_signal(), Control(home), Meter(home, settings)
    control.discard_old_requests()
    change: Change | None = None
    while True:
        trying = meter.settings = change.settings if change else settings
        home.drop_unsent(settings, trying)
        agent = Agent(home, trying, meter, terms)
        try:
            with relaying(meter) if trying.limits_traffic else contextlib.nullcontext():
                change = await agent.run(stop, functools.partial(control.grant, change) if change else None)
        except (PotluckError, OSError) as error:
            if change is None or agent.started:
                raise
            if isinstance(error, OfferError) and settings.data.get(error.name) == trying.data[error.name]:
                control.grant(change)  # an earlier offer has gone bad, which must not undo a withdrawal
                raise
            refusal = error.cause if isinstance(error, OfferError) else in_plain_words(error)
            log.warning("the options stay as they were: %s", refusal)
            control.refuse(change, refusal)
            change = None
            continue
        finally:
            meter.save()
        if change is None:
            return
        settings = trying
