"""A sweep's results, best first, as a table and as CSV."""

from pathlib import Path
from typing import Any

from coordinator.cli.tables import print_table
from coordinator.cover import standing
from coordinator.jobs.grid import shown
from coordinator.states import has_diverged
from potluck.files import write_file
from potluck.spreadsheets import as_csv
from potluck.text import printable

Result = dict[str, Any]


def result_of(member: dict[str, Any], status: dict[str, Any]) -> Result:
    """A member with no job stands for its own status."""
    rounds = status.get("rounds", [])
    last: Result = rounds[-1] if rounds else {}
    best = next((round_ for round_ in rounds if round_["number"] == status["best_round"]), last)
    metric = status.get("settings", {}).get("evaluate", {}).get("metric")
    diverged = has_diverged(
        status.get("code", ""), status.get("settings", {}), last.get("test_loss"), last.get("metrics")
    )
    return {
        "name": member["name"],
        "id": status.get("id"),
        **member["point"],
        "state": "diverged" if diverged else status["state"],
        "best_round": best.get("number"),
        **{key: best.get(key) for key in ("test_accuracy", "test_loss", "train_loss", "scored_devices")},
        "metric": metric,
        "score": {
            "accuracy": best.get("test_accuracy"),
            "loss": best.get("test_loss"),
            **(best.get("metrics") or {}),
        }.get(metric),
        "merit": best.get("merit"),
        "seconds": round(sum(round_["seconds"] for round_ in rounds), 1),
        "reason": status["reason"],
        "rounds_done": status.get("rounds_done", 0),
    }


def ranked(results: list[Result]) -> list[Result]:
    keys = "state", "scored_devices", "merit", "test_loss", "train_loss"
    order = sorted(results, key=lambda result: standing(*(result[key] for key in keys)))
    return [{"rank": rank, **result} for rank, result in enumerate(order, start=1)]


def print_ranking(results: list[Result], axes: list[str]) -> None:
    def cell(result: Result, key: str) -> str:
        if (value := result[key]) is None:
            return "-"
        form = {"test_accuracy": ".2%", "test_loss": ".4g", "train_loss": ".4g", "score": ".4g"}.get(key)
        return format(value, form) if form else printable(shown(value))

    keys = ["rank", "name", *axes, "state", "test_accuracy", "test_loss", "train_loss", "best_round"]
    keys += ["rounds_done"] if len({result["rounds_done"] for result in results}) > 1 else []
    if (metric := results[0]["metric"]) not in (None, "accuracy", "loss"):
        keys.insert(keys.index("test_accuracy"), "score")
    keys += ["scored_devices"] if any(result["scored_devices"] for result in results) else []
    header = [
        key if key in axes else metric if key == "score" else key.replace("test_a", "a").replace("_", " ")
        for key in keys
    ]
    print_table(header, [[cell(result, key) for key in keys] for result in results])


def holds_results(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = file.readline(100_000)
    return header.startswith("rank,name,id,") and ",best_round," in header


def write_csv(results: list[Result], path: Path) -> None:
    write_file(path, as_csv([list(results[0]), *(result.values() for result in results)]))
