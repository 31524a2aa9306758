"""The same app with Flower's SecAgg+, set up as in its own example, with each client a neighbour of all."""

import time
from typing import Any

from flwr.app import Context
from flwr.client import Client, NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import Grid, ServerApp

from benchmarks.rig.flower.work import Work


class _Client(NumPyClient):
    def __init__(self, part: str) -> None:
        self._work, self._part = Work(), part

    def fit(self, parameters: Any, config: Any) -> Any:
        samples = self._work.train(parameters, self._part, config["round"])
        return self._work.arrays(), samples, {}


def _client(context: Context) -> Client:
    return _Client(str(context.node_config["part"])).to_client()


client, server = ClientApp(client_fn=_client, mods=[secaggplus_mod]), ServerApp()


@server.main()
def _serve(grid: Grid, context: Context) -> None:
    work = Work()
    while len(list(grid.get_node_ids())) < work.devices:
        time.sleep(0.1)
    strategy = FedAvg(
        fraction_evaluate=0,
        min_fit_clients=work.devices,
        min_available_clients=work.devices,
        accept_failures=False,
        initial_parameters=ndarrays_to_parameters(work.arrays()),
        on_fit_config_fn=lambda number: {"round": number},
        evaluate_fn=lambda number, arrays, _: work.note(number, arrays),
    )
    summing = SecAggPlusWorkflow(work.devices, work.devices // 2 + 1, max_weight=30_000)
    legacy = LegacyContext(context, ServerConfig(num_rounds=work.job["rounds"]), strategy)
    DefaultWorkflow(fit_workflow=summing)(grid, legacy)
