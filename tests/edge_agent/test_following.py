import asyncio
import socket
import threading

import pytest

from edge_agent.following import _follow
from edge_agent.home import AgentHome
from edge_agent.settings import Settings
from edge_agent.traffic.meter import Meter, this_month
from protos.v1.device_pb2 import ModelFound


def test_a_follower_asks_for_no_news_once_the_months_traffic_is_used_up(tmp_path, caplog):
    async def until_it_complains(*given):
        task = asyncio.ensure_future(_follow(*given, ModelFound(round=3), tmp_path / "m", threading.Event()))
        while not (caplog.messages or task.done()):
            await asyncio.sleep(0)
        task.cancel()

    with socket.create_server(("127.0.0.1", 0)) as coordinator:
        settings = Settings(coordinator=f"127.0.0.1:{coordinator.getsockname()[1]}", name="")
        meter = Meter(home := AgentHome(tmp_path), settings)
        # Both come from other processes, after it has started.
        home.save(settings.model_copy(update={"monthly_traffic": 1000}))
        home.write_json(home.TRAFFIC, {"month": this_month(), "up": 0, "down": 1000})
        asyncio.run(until_it_complains(home, meter))
        assert "round 3 stays in use" in caplog.text and "--monthly-traffic" in caplog.text
        coordinator.setblocking(False)
        with pytest.raises(BlockingIOError):
            coordinator.accept()
