"""Secure aggregation: its bytes and accuracy, its time, a large cohort, and Flower's SecAgg+.

Arguments pick among: accuracy, round_time, cohort, flower, and text=FOLDER with Banking77's two files.
"""

import asyncio
import itertools
import random
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks.fleet import wait_for
from benchmarks.jobs.federated import federated
from benchmarks.rig import fashion
from benchmarks.rig.contest import Contest
from benchmarks.rig.proxy import Proxy
from benchmarks.rig.results import federation, report, spread
from benchmarks.rig.swarm import LightDevice, Updates, start_all
from benchmarks.round_time import AGENTS, lengths, one_step
from edge_agent.home import AgentHome
from edge_agent.settings import Settings
from edge_agent.traffic.meter import Meter
from edge_agent.work.sums import Sums
from potluck.codecs.guide import Guide, Plan
from potluck.codecs.projection import Projection
from potluck.models.builtin import build_model
from potluck.models.layout import Layout
from potluck.secure.figures import figures_of
from potluck.secure.member import STEPS
from potluck.secure.vectors import Vector, form_of, form_to_wire
from potluck.transport.tokens import Token
from protos.v1 import device_pb2 as pb

SECURE = {"secure_aggregation": True}
DEVICES, ROUNDS, SCORED = 8, 20, 3
EVERYONE = {"min_devices": DEVICES, "quorum": 1.0}
LAYOUT = Layout.of(build_model("mlp", {"hidden": [512, 512]}, (1, 28, 28), 10))


def accuracy() -> dict[str, Any]:
    """A TCP proxy counts every byte from the submission on."""
    ways: dict[str, Any] = {"secure": {"privacy": SECURE}, "plain": {"compression": {"codec": "none"}}}
    runs = []
    with federation() as running, Proxy(running.address) as proxy:
        parts = {seed: fashion.split(running.folder, DEVICES, seed, alpha=0.5) for seed in fashion.SEEDS}
        for device in range(DEVICES):
            offers = [f"--data=split{seed}={paths[device]}" for seed, paths in parts.items()]
            running.join(f"agent-{device}", *offers, address=proxy.address)
        running.await_online(DEVICES)
        for seed, way in itertools.product(fashion.SEEDS, ways):
            before = dict(proxy.bytes)
            job = running.submit(fashion.mlp_job(seed, ROUNDS, f"split{seed}", round=EVERYONE, **ways[way]))
            rounds = running.finish(job, 1200)["rounds"]
            assert [round_["devices"] for round_ in rounds] == [DEVICES] * ROUNDS
            moved = {to: (proxy.bytes[to] - before[to]) / (DEVICES * ROUNDS) for to in before}
            figures = {
                "last": rounds[-1]["test_accuracy"],
                "last_three": statistics.fmean(round_["test_accuracy"] for round_ in rounds[-SCORED:]),
                "times_fewer": 2 * LAYOUT.travelling_bytes / sum(moved.values()),
                "round_seconds": statistics.median(round_["seconds"] for round_ in rounds),
            }
            runs.append((way, {**figures, **moved}))
            print(seed, *runs[-1], flush=True)
    return {
        way: {
            key: round(statistics.fmean(one[key] for its, one in runs if its == way), 4) for key in runs[0][1]
        }
        for way in ways
    }


def round_time() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        plain = one_step(fashion.split(Path(folder), AGENTS, 0, None), None, 10)
        secure = Contest({**plain.job, "privacy": SECURE}, plain.parts, None)
        times = {"plain": lengths(plain.potluck()[1:]), "secure": lengths(secure.potluck()[1:])}
    return {**times, "ratio": round(times["secure"]["median"] / times["plain"]["median"], 2)}


class Masking(LightDevice):
    """Its update is noise. It may hang up in place of answering one step."""

    def __init__(self, name: str, address: str, invite: Token, meter: Meter, values: Vector) -> None:
        super().__init__(name, address, invite, Updates({"name": "mlp", "args": {"hidden": [4]}}))
        self._sums, self._values = Sums(self._key, self._connection, meter), values
        self.leaves_at = ""

    def on_reply(self, reply: pb.ConnectReply) -> None:
        if reply.HasField("sum") and reply.sum.WhichOneof("step") == self.leaves_at:
            assert self._running
            self._running.cancel()
        elif reply.HasField("sum"):
            self._sums.questions.put_nowait(reply.sum)
        super().on_reply(reply)

    async def _take_part(self, assignment: pb.Assignment) -> None:
        with self._sums.offering(assignment.id, lambda _: self._values):
            await self._upload(assignment, form_to_wire(form_of(self._values)).SerializeToString())
            await self._sums.run()


async def cohort(size: int = 100, share: float = 0.3) -> dict[str, Any]:
    """The first round of the MLP, with those who drop out spread over the last three steps."""
    settings = fashion.mlp_job(0, 1, "part", privacy=SECURE, round={"min_devices": size, "quorum": 1.0})
    recipe, work = fashion.recipe_for(settings), pb.Report(samples=64, trained=64, steps=1, train_loss=1)
    codec = Projection(LAYOUT, Guide.first(LAYOUT, Plan.of(LAYOUT, recipe.compression)))
    changes = {name: 1e-3 * torch.randn(entry.shape) for name, entry in LAYOUT.entries.items()}
    values = {**codec.encode(changes, {}, 64), **figures_of(work, recipe)}
    with federation() as running:
        meter = Meter(AgentHome(running.folder), Settings(coordinator="", name=""))
        token = Token.parse("invite", running.invite(uses=size))
        devices = [Masking(f"light-{n}", running.address, token, meter, values) for n in range(size)]
        for device, step in zip(
            random.Random(0).sample(devices, round(share * size)), itertools.cycle(STEPS[1:])
        ):
            device.leaves_at = step
        await start_all(devices)
        job = await asyncio.to_thread(running.submit, settings)
        await wait_for(lambda: running.status(job)["state"] == "finished")
        (round_,), assignments = running.status(job)["rounds"], running.assignments(job, 1)
        await asyncio.gather(*(device.stop() for device in devices))
    assert len(assignments) == size and round_["samples"] == 64 * round_["devices"]
    return {
        "in_the_sum": round_["devices"],
        "seconds_of_the_sum": round(
            assignments[0]["ended_at"] - max(a["received_at"] for a in assignments), 1
        ),
        "bytes_a_device": round((round_["bytes_up"] + round_["bytes_down"]) / round_["devices"]),
    }


def flower(rounds: int = 2) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        parts = fashion.split(Path(folder), DEVICES, 0, alpha=0.5)
        contest = Contest(fashion.mlp_job(0, rounds, "part", round=EVERYONE), parts, None, counted=True)
        marks = contest.superlink("secagg")
    moved = {
        to: sum(proxy.bytes[to] for proxy in contest.proxies) / (DEVICES * rounds) for to in ("up", "down")
    }
    return {
        "round_seconds": spread([b.seconds - a.seconds for a, b in itertools.pairwise(marks)]),
        "accuracy": marks[-1].accuracy,
        **moved,
        "times_fewer": round(2 * LAYOUT.travelling_bytes / sum(moved.values()), 2),
    }


def text(folder: Path) -> dict[str, Any]:
    test = pd.read_csv(folder / "test.csv")
    model, _, figures = federated("banking77", folder / "train.csv", privacy=SECURE)
    labels = [one["label"] for one in model.predict(list(test.text))]
    return {**figures, "accuracy": float(np.mean(labels == test.category))}


if __name__ == "__main__":
    cases: dict[str, Callable[[], dict[str, Any]]] = {
        "accuracy": accuracy,
        "round_time": round_time,
        "cohort": lambda: asyncio.run(cohort()),
        "flower": flower,
    }
    found = {}
    for argument in sys.argv[1:] or cases:
        name, _, place = argument.partition("=")
        found[name] = text(Path(place)) if name == "text" else cases[name]()
        report(f"secure_{name}", found[name])
    if (ways := found.get("accuracy")) and (
        ways["secure"]["times_fewer"] < 50 or ways["secure"]["last"] < ways["plain"]["last"] - 0.01
    ):
        raise SystemExit("error: secure rounds are not 50 times smaller within a point of plain ones.")
    if "round_time" in found and found["round_time"]["ratio"] > 2:
        raise SystemExit("error: a secure round takes over twice as long as a plain one.")
