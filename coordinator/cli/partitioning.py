"""`coordinator partition`."""

import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from coordinator.cli.options import JsonOption
from coordinator.cli.tables import print_table
from potluck.data import partitions
from potluck.data.labels import listed
from potluck.data.loading import load
from potluck.data.reading import Reading
from potluck.data.sources import locate
from potluck.errors import PotluckError
from potluck.files import replacing
from potluck.terminal import out, print_json, warn


def partition(
    source: Annotated[
        str, typer.Argument(help="Labelled data: a path, a URL, or dataset:fashion-mnist/train.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the parts.")],
    devices: Annotated[int, typer.Option(min=1, max=100_000, help="How many parts to make.")] = 10,
    dirichlet: Annotated[
        float | None, typer.Option(metavar="ALPHA", help="Skew the classes; lower is more skewed. Often 0.5.")
    ] = None,
    labels: Annotated[int | None, typer.Option(metavar="K", min=1, help="Give each part K classes.")] = None,
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="The label column of a table.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    as_json: JsonOption = False,
) -> None:
    """Split data into one .npz for each device, for experiments. By default the parts are alike (IID)."""
    if dirichlet is not None and (labels or not 1e-6 <= dirichlet <= 1e9):
        raise PotluckError("give either --labels, or --dirichlet with a number above 0.")
    if any(output.glob("part-*.npz")):
        raise PotluckError(f"{output} holds parts already. Give another folder, or delete them.")
    with tempfile.TemporaryDirectory() as downloads:
        data, facts = load(locate(source, Path.cwd(), Path(downloads)), Reading(label=label))
    if facts.notice:
        warn(facts.notice)
    if len(data) < devices:
        raise PotluckError(f"it has {len(data):,} samples, too few for {devices:,} devices. Lower --devices.")
    task = np.asarray(data.y), devices, np.random.default_rng(seed)
    if dirichlet:
        owners = partitions.dirichlet(*task, dirichlet)
    else:
        owners = partitions.few_labels(*task, labels) if labels else partitions.iid(*task)
    output.mkdir(parents=True, exist_ok=True)
    parts, rows = [], []
    for device in range(devices):
        part, path = data.take(owners == device), output / f"part-{device}.npz"
        y = np.array(facts.class_names)[part.y] if facts.class_names else part.y
        with replacing(path) as file:
            np.savez(file, x=part.x, y=y)
        counts = {
            str(name): int(number) for name, number in zip(*np.unique(y, return_counts=True), strict=True)
        }
        parts.append({"path": str(path), "samples": len(part), "class_samples": counts})
        rows.append(
            (path, f"{len(part):,}", listed([f"{name} ({number:,})" for name, number in counts.items()]))
        )
    if as_json:
        print_json(parts)
    else:
        print_table(("part", "samples", "classes"), rows)
        out.print(f"Give each to an agent: edge-agent join --data NAME={output / 'part-0.npz'}")
