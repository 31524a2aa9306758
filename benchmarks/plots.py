"""Draws the results that are in benchmarks/results/, beside them."""

import json
from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.rig.results import RESULTS

_NAMES = {
    "potluck": "Potluck",
    "potluck_first_round": "Potluck, first round",
    "potluck_uncompressed": "Potluck, codec none",
    "start_server": "Flower, start_server",
    "start_server_as_installed": "the same, malloc untuned",
    "superlink": "Flower, SuperLink",
}


def _round_time(axes: Axes, figures: dict[str, Any]) -> None:
    times = figures["seconds"].values()
    medians = [time["median"] for time in times]
    reach = [[abs(time[end] - time["median"]) for time in times] for end in ("lowest", "highest")]
    colours = ["C0" if name.startswith("potluck") else "0.7" for name in figures["seconds"]]
    bars = axes.barh([_NAMES[name] for name in figures["seconds"]], medians, xerr=reach, color=colours)
    axes.bar_label(bars, fmt="%.1f s", padding=4)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set_xlabel("seconds a round: median and range")


def _time_to_accuracy(axes: Axes, figures: dict[str, Any]) -> None:
    for number, (name, curves) in enumerate(figures["curves"].items()):
        for curve in curves:
            label = _NAMES[name] if curve is curves[0] else None
            axes.plot(*zip(*curve[1:], strict=True), ".-", color=f"C{number}", label=label)
    axes.set(xlabel="seconds since the server was started", ylabel="test accuracy")
    axes.set_xlim(left=0)
    axes.legend()


def _compression(axes: Axes, figures: dict[str, Any]) -> None:
    for codec in figures["means"]:
        runs = [run for run in figures["runs"] if run["codec"] == codec]
        sizes = [run["bytes_up"] + run["bytes_down"] for run in runs]
        axes.scatter(sizes, [run["accuracy"] for run in runs], label=codec)
    axes.set(xscale="log", xlabel="bytes both ways for one update", ylabel="test accuracy of each seed")
    axes.legend()


def _frontier(axes: Axes, figures: dict[str, Any]) -> None:
    runs = sorted(figures["runs"], key=lambda run: run["times_fewer"])
    for name, marker in {
        "none": "k*",
        "auto": "C0o-",
        "topk": "C1s-",
        "8-bit": "C2D",
        "PowerSGD": "C3^-",
    }.items():
        points = [(run["times_fewer"], run["scores"][-1]) for run in runs if run["codec"].split()[0] == name]
        if points:
            axes.plot(*zip(*points, strict=True), marker, label=name)
    axes.set(xscale="log", xlabel="times fewer bytes than float32", ylabel=figures["metric"])
    axes.legend()


def _niid(axes: Axes, figures: dict[str, Any]) -> None:
    axes.plot(range(1, 1 + len(figures["curve"])), figures["curve"], label="Potluck")
    axes.axhline(figures["published"], color="0.5", linestyle="--", label="published, best round")
    axes.set(xlabel="round", ylabel="test accuracy")
    axes.legend()


_DRAWINGS: dict[str, Callable[[Axes, dict[str, Any]], None]] = {
    "round_time_*": _round_time,
    "time_to_accuracy": _time_to_accuracy,
    "compression_*": _compression,
    "niid_*": _niid,
}


def main() -> None:
    for pattern, draw in _DRAWINGS.items():
        for path in sorted(RESULTS.glob(f"{pattern}.json")):
            figure = Figure((7, 3.5), layout="constrained")
            draw(figure.add_subplot(title=path.stem.replace("_", " ")), json.loads(path.read_text()))
            figure.savefig(path.with_suffix(".png"), dpi=120)
            print(path.with_suffix(".png"))
    if paths := sorted(RESULTS.glob("frontier_*.json")):
        figure = Figure((9, 6), layout="constrained")
        for place, path in enumerate(paths, start=1):
            _frontier(
                figure.add_subplot(2, 2, place, title=path.stem.split("_")[1]), json.loads(path.read_text())
            )
        figure.savefig(RESULTS / "frontier.png", dpi=90)
        print(RESULTS / "frontier.png")


if __name__ == "__main__":
    main()
