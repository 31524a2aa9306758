"""An MLP for Fashion-MNIST. Each node's config names its .npz file, of which a tenth is held out."""

import itertools
import time

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn

client = ClientApp()
server = ServerApp()


def network(context):
    sizes = [784, *map(int, context.run_config["hidden"].split()), 10]
    layers = [layer for pair in itertools.pairwise(sizes) for layer in (nn.ReLU(), nn.Linear(*pair))]
    return nn.Sequential(nn.Flatten(), *layers[1:])


def opened(message, context, held_out):
    torch.set_num_threads(1)
    with torch.device("meta"):
        model = network(context)
    model.load_state_dict(message.content["arrays"].to_torch_state_dict(), assign=True)
    with np.load(context.node_config["data"]) as file:
        x, y = torch.from_numpy(file["x"]), torch.from_numpy(file["y"]).long()
    chosen = (torch.arange(len(y)) % 10 == 0) == held_out
    return model, x[chosen], y[chosen]


@client.train()
def train(message, context):
    model, x, y = opened(message, context, held_out=False)
    config = message.content["config"]
    torch.manual_seed(config["server-round"])
    optimizer, losses = torch.optim.SGD(model.parameters(), config["lr"], momentum=0.9), []
    for rows in torch.randint(len(y), (context.run_config["steps"], 64)):
        optimizer.zero_grad()
        (loss := nn.functional.cross_entropy(model(x[rows] / 255), y[rows])).backward()
        optimizer.step()
        losses.append(loss.item())
    metrics = MetricRecord({"num-examples": len(y), "train_loss": float(np.mean(losses))})
    reply = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(reply, reply_to=message)


@client.evaluate()
def evaluate(message, context):
    model, x, y = opened(message, context, held_out=True)
    with torch.no_grad():
        accuracy = (model(x / 255).argmax(1) == y).float().mean().item()
    metrics = MetricRecord({"num-examples": len(y), "accuracy": accuracy})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@server.main()
def main(grid, context):
    config = context.run_config
    torch.manual_seed(0)
    strategy = FedAvg(fraction_evaluate=config["fraction-evaluate"], min_train_nodes=config["nodes"])
    result = strategy.start(
        grid,
        ArrayRecord(network(context).state_dict()),
        config["num-server-rounds"],
        train_config=ConfigRecord({"lr": config["lr"]}),
        evaluate_fn=lambda number, _: print(f"round {number} ended at {time.time():.3f}", flush=True),
    )
    torch.save(result.arrays.to_torch_state_dict(), config["output"])
    print("saved the model", flush=True)
