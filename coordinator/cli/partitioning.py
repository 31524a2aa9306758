"""`coordinator partition`, which the demo shares data out with too."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from coordinator.cli.options import JsonOption
from coordinator.cli.tables import print_table
from potluck.data import partitions, sharing
from potluck.data.formats import reading
from potluck.data.locating import locate
from potluck.data.names import listed
from potluck.data.opening import open_source
from potluck.data.options import Options
from potluck.data.source import Source
from potluck.data.survey import Survey
from potluck.data.surveying import require_labels, survey
from potluck.errors import PotluckError
from potluck.inputs.arrays import ArrayInputs
from potluck.inputs.base import Reading
from potluck.inputs.targets import Targets
from potluck.terminal import out, print_json, warn

DirichletOption = Annotated[
    float | None, typer.Option(metavar="ALPHA", help="Skew the classes; lower is more skewed. Often 0.5.")
]


def partition(
    source: Annotated[
        str, typer.Argument(help="Labelled data: a path, a URL, or dataset:fashion-mnist/train.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the parts.")],
    devices: Annotated[int, typer.Option(min=1, max=100_000, help="How many parts to make.")] = 10,
    dirichlet: DirichletOption = None,
    labels: Annotated[int | None, typer.Option(metavar="K", min=1, help="Give each part K classes.")] = None,
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="The label column of a table.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    as_json: JsonOption = False,
) -> None:
    """Split data into one file for each device, for experiments. By default the parts are alike (IID)."""
    if any(output.glob("part-*.*")):
        raise PotluckError(f"{output} holds parts already. Give another folder, or delete them.")
    with tempfile.TemporaryDirectory() as downloads:
        paths, options = (
            locate(source, Path.cwd(), Path(downloads)),
            Options(label=[label] if label else None),
        )
        parts = share_out(paths, options, output, devices, seed, dirichlet, labels, as_arrays=True)
    if as_json:
        print_json(parts)
        return
    print_table(
        ("part", "samples", "classes"), [(p["path"], f"{p['samples']:,}", classes_in(p)) for p in parts]
    )
    out.print(f"Give each to an agent: edge-agent join --data NAME={parts[0]['path']}")


def classes_in(part: dict[str, Any]) -> str:
    return listed([f"{name} ({number:,})" for name, number in part["class_samples"].items()])


def share_out(
    paths: Sequence[Path],
    options: Options,
    output: Path,
    devices: int,
    seed: int,
    dirichlet: float | None,
    labels: int | None = None,
    as_arrays: bool = False,
    in_order: bool = False,
) -> list[dict[str, Any]]:
    """`as_arrays` turns images and tables of numbers into .npz files. `in_order` is for a log."""
    if dirichlet is not None and (labels or not 1e-6 <= dirichlet <= 1e9):
        raise PotluckError("--dirichlet takes a number above 0, and does not go with --labels.")
    with open_source(paths, options) as source, reading(source.name):
        require_labels(source, found := survey(source, options), options)
        if (dirichlet or labels) and (in_order or not found.labels):
            raise PotluckError("it has no classes to skew. Leave out --dirichlet and --labels.")
        numeric = found.kind == "table" and all(c.kind == "number" and not c.empty for c in found.columns)
        if (
            as_arrays
            and (found.kind == "images" or numeric)
            and found.labels
            and found.labels.form == "classes"
        ):
            whole, groups, names = _decoded(source, found)
        else:
            whole, (groups, names) = sharing.as_it_is(source, found), sharing.groups_of(source, found)
        if whole.samples < devices:
            raise PotluckError(
                f"it has {whole.samples:,} samples, too few for {devices:,} devices. Use fewer."
            )
        task = np.resize(groups, whole.samples), devices, np.random.default_rng(seed)
        if in_order or found.kind == "text":
            owners = (
                sharing.by_series(source, options.time, options.series, devices)
                if in_order
                else np.arange(whole.samples) * devices // whole.samples
            )
        elif dirichlet:
            owners = partitions.dirichlet(*task, dirichlet)
        else:
            owners = partitions.few_labels(*task, labels) if labels else partitions.iid(*task)
    for notice in source.skipped.notices:
        warn(notice)
    output.mkdir(parents=True, exist_ok=True)
    parts = []
    for device in range(devices):
        rows = np.flatnonzero(owners == device)
        counts = {name: int(n) for name, n in zip(names, np.bincount(task[0][rows]), strict=False) if n}
        parts.append(
            {
                "path": str(whole.write(rows, output / f"part-{device}")),
                "samples": len(rows),
                "class_samples": counts,
            }
        )
    return parts


def _decoded(source: Source, found: Survey) -> tuple[sharing.Whole, Any, list[str]]:
    targets = Targets.fit(found, None, scale=False)
    data, _ = ArrayInputs.fit(found, None, colour=False, bicubic=False).read(source, Reading(targets))
    names = np.array(targets.names) if targets.names else np.arange(targets.size)
    whole = sharing.of_arrays(lambda: ((chunk.x, names[chunk.y]) for chunk in data.chunks()))
    return whole, np.asarray(data.y), targets.class_names
