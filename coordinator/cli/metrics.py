"""A job's rounds, for a spreadsheet and for TensorBoard."""

import re
from pathlib import Path
from typing import Any

from coordinator.jobs.grid import shown_keys
from potluck.errors import PotluckError
from potluck.files import move_aside, write_file
from potluck.spreadsheets import as_csv

_SCORES = {"train_loss": "train/loss", "test_loss": "test/loss", "test_accuracy": "test/accuracy"}
_COSTS = ("devices", "samples", "seconds", "bytes_up", "bytes_down", "bytes_data")
_EVENTS = "events.out.tfevents.*"


def save_csv(status: dict[str, Any], path: Path) -> None:
    if path.exists() and not _holds_metrics(path):
        raise PotluckError(f"{path} exists, and holds no job's metrics. Give another name.")
    own = list(dict.fromkeys(name for round_ in status["rounds"] for name in _own(round_)))
    changes = _changes(status)
    header = ["round", *_SCORES, *(f"test_{name}" for name in own), *_COSTS, "changes"]
    rows = (
        [
            round_["number"],
            *(round_[key] for key in _SCORES),
            *map(_own(round_).get, own),
            *(round_[key] for key in _COSTS),
            changes.get(round_["number"]),
        ]
        for round_ in status["rounds"]
    )
    content = as_csv([header, *rows])
    if path.exists() and not content.startswith(path.read_bytes()):  # another job's, or one with edits
        move_aside(path)
    write_file(path, content)


def save_for_tensorboard(status: dict[str, Any], folder: Path) -> Path:
    """Each job is a run of its own in the folder, which a later export replaces."""
    from tensorboardX import SummaryWriter

    name = re.sub(r"[^\w-]+", "_", status["name"])
    (run := folder / f"{name}-{status['id'][:8]}").mkdir(parents=True, exist_ok=True)
    for earlier in run.glob(_EVENTS):
        earlier.unlink()
    changes = _changes(status)
    # A full path, since the library takes one that starts with "s3:" for an address.
    with SummaryWriter(str(run.absolute()), comet_config={"disabled": True}) as writer:
        for round_ in status["rounds"]:
            number, at = round_["number"], round_["committed_at"]
            values = {
                **{tag: round_[key] for key, tag in _SCORES.items()},
                **{f"test/{name}": value for name, value in _own(round_).items()},
                **{f"round/{key}": round_[key] for key in _COSTS},
            }
            for tag, value in values.items():
                if value is not None:
                    writer.add_scalar(tag, value, number, at)
            if number in changes:
                writer.add_text("changes", changes[number], number, at)
    return run


def _own(round_: dict[str, Any]) -> dict[str, float]:
    """The task's scores that have no column in the registry."""
    return {name: value for name, value in (round_["metrics"] or {}).items() if f"test_{name}" not in _SCORES}


def _changes(status: dict[str, Any]) -> dict[int, str]:
    merged: dict[int, dict[str, Any]] = {}
    for change in status["changes"]:
        merged.setdefault(change["round"], {}).update(change["keys"])
    return {number: shown_keys(keys) for number, keys in merged.items()}


def _holds_metrics(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = file.readline(100)
    return not header or header.startswith("round,train_loss,test_loss,")
