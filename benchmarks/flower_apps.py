"""One Flower app, unchanged, on SuperLink and on Potluck.

Arguments pick among the cases: tiny, home, bytes, killed.
"""

import contextlib
import itertools
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.jobs.federated import EXAMPLES
from benchmarks.rig import fashion
from benchmarks.rig.contest import end_descendants, run_on_superlink
from benchmarks.rig.federation import Federation
from benchmarks.rig.process import until
from benchmarks.rig.proxy import HOME_LINK, Link, Proxy
from benchmarks.rig.results import report, spread
from potluck.models.layout import Weights

APP, NODES, _PATIENCE = EXAMPLES / "flower-app", 4, 3000.0


class Result(NamedTuple):
    seconds: list[float]  # of each round
    moved: int
    weights: Weights


class Case(NamedTuple):
    parts: list[Path]
    config: str
    link: Link | None = None

    def potluck(self, rounds: int, codec: str = "auto") -> Result:
        with self._running() as (running, addresses, proxies):
            job = self.submit(running, addresses, rounds, codec)
            assert (status := running.finish(job, _PATIENCE))["state"] == "finished", status["reason"]
            assert {round_["devices"] for round_ in status["rounds"]} == {NODES}
            running.cli("export", "-o", running.folder).check_returncode()
            return _result(running.cli("logs").stdout, proxies, running.folder)

    def submit(
        self, running: Federation, addresses: Callable[[str], list[str]], rounds: int, codec: str
    ) -> str:
        running.serve("--allow-owner-code")
        for number, (part, address) in enumerate(zip(self.parts, addresses(running.address), strict=True)):
            running.join(
                f"agent-{number}", "--allow-owner-code", f'--node-config=data="{part}"', address=address
            )
        running.await_online(NODES)
        running.cli("submit", APP, "--codec", codec, "-c", self._config(rounds)).check_returncode()
        return str(running.client.get("jobs")[0]["id"])

    def superlink(self, rounds: int) -> Result:
        with self._running() as (running, addresses, proxies):
            config = f'{self._config(rounds)} output="{running.folder / "model.pt"}"'
            nodes = [f'data="{part}"' for part in self.parts]
            run = run_on_superlink(running, addresses, APP, nodes, {}, "--run-config", config)
            until(lambda: "saved the model" in run.output or run.popen.poll() is not None, _PATIENCE, 0.5)
            assert run.output.count(f"aggregate_train: Received {NODES} results") == rounds, run.output
            return _result(run.output, proxies, running.folder)

    def _config(self, rounds: int) -> str:
        return f"{self.config} nodes={NODES} num-server-rounds={rounds}"

    @contextlib.contextmanager
    def _running(self) -> Iterator[tuple[Federation, Callable[[str], list[str]], list[Proxy]]]:
        with _fleet() as running, contextlib.ExitStack() as stack:
            stack.callback(end_descendants, running)
            proxies: list[Proxy] = []

            def addresses(target: str) -> list[str]:
                proxies.extend(stack.enter_context(Proxy(target, self.link)) for _ in self.parts)
                return [proxy.address for proxy in proxies]

            yield running, addresses, proxies


@contextlib.contextmanager
def _fleet() -> Iterator[Federation]:
    with tempfile.TemporaryDirectory() as folder, Federation(Path(folder)) as running:
        yield running


def _result(output: str, proxies: list[Proxy], folder: Path) -> Result:
    ends = map(float, re.findall(r"ended at ([\d.]+)", output))
    return Result(
        [later - earlier for earlier, later in itertools.pairwise(ends)],
        sum(sum(proxy.bytes.values()) for proxy in proxies),
        torch.load(folder / "model.pt", weights_only=True),
    )


def _speeds(ours: Result, flower: Result) -> dict[str, Any]:
    """The first round has the start of the devices, and their first model."""
    each = {"potluck": spread(ours.seconds[1:]), "superlink": spread(flower.seconds[1:])}
    faster = round(each["superlink"]["median"] / each["potluck"]["median"], 1)
    return {**each, "times_faster": faster, "first_rounds": [round(r.seconds[0], 1) for r in (ours, flower)]}


def tiny(parts: list[Path]) -> dict[str, Any]:
    case = Case(parts, 'hidden="16" steps=1 fraction-evaluate=0.0')
    flower, exact = case.superlink(4), case.potluck(4, "none")
    gap = max(float((exact.weights[name] - tensor).abs().max()) for name, tensor in flower.weights.items())
    return {**_speeds(case.potluck(20), flower), "largest_difference_with_none": gap}


def home(parts: list[Path]) -> dict[str, Any]:
    case = Case(parts, 'hidden="3000 2900" steps=1 fraction-evaluate=0.0', HOME_LINK)
    return _speeds(case.potluck(10), case.superlink(2))


def traffic(parts: list[Path]) -> dict[str, Any]:
    case, test = Case(parts, "steps=100 fraction-evaluate=0.5"), fashion.load(fashion.TEST)
    results = {"potluck": case.potluck(30), "superlink": case.superlink(30)}

    def accuracy(weights: Weights) -> float:
        x, layers = torch.tensor(test.x).flatten(1) / 255, list(weights.values())
        for place in range(0, len(layers), 2):
            x = torch.nn.functional.linear(x.relu() if place else x, *layers[place : place + 2])
        return round(float((x.argmax(1) == torch.tensor(test.y)).float().mean()), 4)

    return {
        **{name: {"bytes": one.moved, "accuracy": accuracy(one.weights)} for name, one in results.items()},
        "times_fewer": round(results["superlink"].moved / results["potluck"].moved, 1),
    }


def killed(parts: list[Path]) -> dict[str, Any]:
    """From the kill of a device that is at work, to the error reply that the app gets for it."""
    with _fleet() as running:
        job = Case(parts, 'hidden="16" steps=1000').submit(running, lambda to: [to] * NODES, 1000, "auto")
        until(lambda: running.brief_status(job)["rounds_done"])
        agent, number = running.processes[1], running.brief_status(job)["rounds_done"] + 2
        until(lambda: running.assignments(job, number), pause=0.02)
        started = time.time()
        agent.kill()
        lost = until(lambda: [a for a in running.assignments(job, number) if a["outcome"] == "lost"])
        return {"seconds": round(lost[0]["ended_at"] - started, 2)}


if __name__ == "__main__":
    cases = {"tiny": tiny, "home": home, "bytes": traffic, "killed": killed}
    with tempfile.TemporaryDirectory() as scratch:
        shares = fashion.split(Path(scratch), NODES, 0, alpha=0.5)
        for name in sys.argv[1:] or cases:
            report(f"flower_app_{name}", cases[name](shares))
