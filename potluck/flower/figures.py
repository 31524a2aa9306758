"""What a reply shows of a round, by the names that Flower's own strategies and templates use."""

from __future__ import annotations

from typing import Any

from flwr.app import RecordDict

_COUNTS = ("num-examples", "num_examples")
_LEGACY_METRICS = ("fitres.metrics", "evaluateres.metrics")
_MOST = 30


def figures_in(reply: RecordDict, evaluation: bool) -> tuple[int, dict[str, float]]:
    """Its count of examples, and its metrics. Those that have a column are named "loss" and "accuracy"."""
    records: list[Any] = [*reply.metric_records.values(), *(reply.get(name, {}) for name in _LEGACY_METRICS)]
    found = {
        name: float(value)
        for record in records
        for name, value in record.items()
        if type(value) is not bool and isinstance(value, (int, float)) and abs(value) < 1e30
    }
    samples = max(0.0, *(found.pop(name, 0.0) for name in _COUNTS))
    stages = ("", "eval", "test", "val") if evaluation else ("", "train")
    for column, words in (("loss", ["loss"]), ("accuracy", ["accuracy", "acc"])):
        names = [f"{stage}{gap}{word}".lstrip("_-") for stage in stages for gap in "_-" for word in words]
        if name := next((name for name in names if name in found), None):
            share = column == "loss" or 0 <= found[name] <= 1
            found[column if share else f"{name} score"] = found.pop(name)
    ordered = sorted(found, key=lambda name: name not in ("loss", "accuracy"))
    return int(min(samples, 1e12)), {name: found[name] for name in ordered[:_MOST]}
