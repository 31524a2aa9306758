"""Hosts a ServerApp. After a restart it runs from its beginning, and is answered from the journal."""

from __future__ import annotations

import time
from pathlib import Path

from flwr.app import Context, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import strategy_utils

from potluck.flower import legacy
from potluck.flower.calls import Calls
from potluck.flower.grid import FleetGrid
from potluck.flower.loading import RUN_ID, load
from potluck.flower.seeds import seed_server
from potluck.job.recipe import CodeRecipe
from potluck.sandbox.channel import Channel


def run(channel: Channel, _folder: Path, _online: bool) -> None:
    start = channel.receive()[0]
    recipe = CodeRecipe.model_validate_json(start["recipe"])
    assert recipe.app
    calls, sleep = Calls(channel), time.sleep
    # An app that once waited a day for its nodes must not wait that day again.
    time.sleep = lambda seconds: sleep(0 if calls.replaying else seconds)
    vars(strategy_utils)["sleep"] = time.sleep
    legacy.make_repeatable()
    seed_server(start["seed"])
    context = Context(RUN_ID, SUPERLINK_NODE_ID, {}, RecordDict(), dict(recipe.app.config))
    load(recipe.app.server, ServerApp)(FleetGrid(calls, recipe.compression), context)
