"""An example job, run by a real coordinator and four agents that each hold a share of the data."""

import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import potluck
from benchmarks.rig.process import until
from benchmarks.rig.results import federation
from coordinator.cli.partitioning import share_out
from potluck.job.parsing import parse_spec
from potluck.training.fitting import Fitter

DEVICES = 4
EXAMPLES = Path(__file__).parents[2] / "examples"
_PATIENCE_SECONDS = 7200


class Outcome(NamedTuple):
    model: Any  # of the round that did best on the devices' held-out data
    settings: dict[str, Any]
    figures: dict[str, Any]


def federated(example: str, data: Path, alpha: float | None = 0.5, **tables: Any) -> Outcome:
    """`tables` are laid over the example's."""
    settings = tomllib.loads((EXAMPLES / f"{example}.toml").read_text())
    settings["data"] = {
        **{k: v for k, v in settings["data"].items() if k not in ("train", "test")},
        "local": "own",
    }
    for key, table in {"round": {"min_devices": DEVICES, "quorum": 1.0}, **tables}.items():
        settings[key] = {**settings.get(key, {}), **table} if isinstance(table, dict) else table
    spec = parse_spec(settings)
    with federation() as fleet:
        options, in_order = Fitter(spec).options, bool(spec.data.window)
        parts = share_out(
            [data], options, fleet.folder / "parts", DEVICES, spec.seed, alpha, in_order=in_order
        )
        for number, part in enumerate(parts):
            fleet.join(f"device-{number}", "--data", f"own={part['path']}")
        job = fleet.submit(settings)
        early = until(
            lambda: (s := fleet.brief_status(job))["rounds_done"] or s["left_out"] or s["state"] == "failed",
            _PATIENCE_SECONDS,
            1,
        )
        assert not isinstance(early, list), early
        status = fleet.finish(job, _PATIENCE_SECONDS)
        assert status["state"] == "finished", status["reason"]
        rounds = status["rounds"]
        outcomes = [one["outcome"] for r in rounds for one in fleet.assignments(job, r["number"])]
        moved = sum(r["bytes_up"] + r["bytes_down"] for r in rounds)
        figures = {
            "shares": [part["samples"] for part in parts],
            "held_out": [round(abs(r["merit"]), 4) for r in rounds],
            "best_round": status["best_round"],
            "updates": len(outcomes),
            "rejected": outcomes.count("rejected"),
            "bytes": moved,
            "times_smaller": round(sum(r["bytes_uncompressed"] for r in rounds) / moved, 1),
            "seconds": round(sum(r["seconds"] for r in rounds)),
        }
        return Outcome(potluck.load(fleet.export(job, best=True)), status["settings"], figures)
