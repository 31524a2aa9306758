"""Rounds and lists as text."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from coordinator.cover import cover_text
from potluck.privacy.accounting import shown_epsilon
from potluck.terminal import out
from potluck.text import printable
from potluck.units import format_duration, format_size

_ROUND_COLUMNS = "{:>5} {:>7} {:>10} {:>9} {:>9} {:>8} {:>8} {:>7} {:>7}"  # fits 80 columns
_IN_JSON_ONLY, _MOST_CLASSES = ("precision", "recall"), 12
ROUND_HEADER = _ROUND_COLUMNS.format(
    "round", "devices", "train loss", "test loss", "accuracy", "up", "down", "smaller", "time"
)


def round_line(round_: dict[str, Any]) -> str:
    absent = "..." if round_["score_due"] else "-"
    notes = [
        ", ".join(
            f"{name} {value:.4g}"
            for name, value in (round_["metrics"] or {}).items()
            if name not in _IN_JSON_ONLY
        ),
        "fewer devices than min_devices" * round_["short"],
        cover_text(round_["scored_devices"], round_["scored_samples"]),
    ]
    line = _ROUND_COLUMNS.format(
        round_["number"],
        round_["devices"],
        "-" if round_["train_loss"] is None else _loss(round_["train_loss"]),
        absent if round_["test_loss"] is None else _loss(round_["test_loss"]),
        absent if round_["test_accuracy"] is None else f"{round_['test_accuracy']:.2%}",
        format_size(round_["bytes_up"]),
        format_size(round_["bytes_down"]),
        f"{round_['bytes_uncompressed'] / max(1, round_['bytes_up'] + round_['bytes_down']):.0f}x",
        format_duration(round_["seconds"]),
    )
    return f"{line}  {'; '.join(filter(None, notes))}".rstrip()


def spent_line(epsilon: float) -> str:
    return f"Epsilon: {shown_epsilon(epsilon)}, on the device that has spent most."


def traffic_line(rounds: Sequence[dict[str, Any]]) -> str:
    moved = sum(round_["bytes_up"] + round_["bytes_down"] for round_ in rounds)
    plain = sum(round_["bytes_uncompressed"] for round_ in rounds)
    saved = f"saved {format_size(plain - moved)}" if plain > 1.01 * moved else "saved nothing"
    return f"Models and updates took {format_size(moved)}; compression {saved} of {format_size(plain)}."


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells wrap to fit a terminal, and are never cut short. The first is an id, and stays whole."""
    columns = [Column(Text(title), overflow="fold", no_wrap=not index) for index, title in enumerate(header)]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    (Console() if out.is_terminal else Console(width=10_000)).print(table)


def print_classes(details: dict[str, Any]) -> None:
    """With the confusion matrix, if it is small. Of many classes, the worst."""
    classes, few = details["classes"], len(details["classes"]) <= _MOST_CLASSES
    names = list(classes) if few else sorted(classes, key=lambda name: classes[name]["f1"])[:_MOST_CLASSES]
    matrix = details.get("confusion") if few else None
    header = [
        "class" if few else f"worst of {len(classes):,} classes",
        "samples",
        "precision",
        "recall",
        "f1",
    ]
    rows = [
        [
            printable(name, 40),
            f"{classes[name]['samples']:,}",
            *(f"{classes[name][key]:.3f}" for key in header[2:]),
        ]
        + (matrix[place] if matrix else [])
        for place, name in enumerate(names)
    ]
    print_table([*header, *(f"as {printable(name, 12)}" for name in names if matrix)], rows)


def _loss(value: float) -> str:
    return f"{value:.4f}" if value < 1000 else f"{value:.2e}"
