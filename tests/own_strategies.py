"""Strategies as an owner might write them."""

import numpy as np
from flwr.app import Array, ArrayRecord
from flwr.serverapp.strategy import FedAvg


class Counting(FedAvg):
    """Sets every weight to the number of replies that it has ever seen."""

    seen = 0

    def configure_train(self, server_round, arrays, config, grid):
        config["seen"] = self.seen
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round, replies):
        self.seen += len(replies)
        arrays, metrics = super().aggregate_train(server_round, replies)
        return ArrayRecord(
            {name: Array(np.full(a.shape, float(self.seen))) for name, a in arrays.items()}
        ), metrics

    def state_dict(self):
        return {"seen": np.array(self.seen)}

    def load_state_dict(self, state):
        self.seen = int(state["seen"])


class Forgetful(FedAvg):
    pass


class Misshapen(FedAvg):
    stateless = True

    def aggregate_train(self, server_round, replies):
        return ArrayRecord(), None
