"""`edge-agent predict`."""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path
from typing import Any, Iterator, Sequence

import numpy as np

from potluck.data.formats import format_of
from potluck.data.images import is_image
from potluck.data.locating import locate
from potluck.errors import PotluckError
from potluck.files import write_file
from potluck.inference import read_export
from potluck.inputs.table import TableInputs
from potluck.prediction import Predictor
from potluck.spreadsheets import as_csv
from potluck.terminal import out, print_json, warn
from potluck.text import printable

_FIRST_HEADING = "predicted for"


def predict_all(
    model: Path, inputs: Sequence[str], allow_code: Sequence[str], output: Path | None, as_json: bool
) -> None:
    if output:
        _check_output(output)
    predictor = read_export(model, allow_code).predictor
    found = []
    notices: list[str] = []
    for name, prediction in (pair for given in inputs for pair in _predictions(predictor, given, notices)):
        if output or as_json:
            found.append((name, prediction))
        else:
            out.print(f"{printable(name, 60)}: {_in_words(prediction)}")
    for notice in dict.fromkeys(notices):
        warn(notice)
    if output:
        rows = [{_FIRST_HEADING: name, **_flat(prediction)} for name, prediction in found]
        write_file(
            output, as_csv([list(rows[0]) if rows else [_FIRST_HEADING], *(row.values() for row in rows)])
        )
    if as_json:
        print_json([prediction for _, prediction in found])
    elif output:
        out.print(f"Wrote {len(found):,} predictions to {output}.")


def _check_output(output: Path) -> None:
    if output.is_dir() or not output.parent.is_dir():
        raise PotluckError(f"cannot write {output}. Give the path of a file, in a folder that exists.")
    if output.exists() and output.stat().st_size:
        with output.open(encoding="utf-8-sig", errors="replace") as file:
            if file.read(len(_FIRST_HEADING)) != _FIRST_HEADING:
                raise PotluckError(f"{output} exists, and holds no predictions. Give another name.")


def _predictions(
    predictor: Predictor, given: str, notices: list[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """What is given is a file, a sample in JSON, or a text. A mistyped name must not pass for a text."""
    named_like_a_file = (format_of(given) not in (None, "idx") or is_image(given)) and len(given.split()) == 1
    if not (named_like_a_file or (len(given) < 250 and given.strip(". ") and os.path.exists(given))):
        try:
            sample = json.loads(given) if given.lstrip()[:1] in ("{", "[") else None
        except ValueError as error:
            if not predictor.recipe.options.text and not format_of(given) and not is_image(given):
                raise PotluckError(
                    f"{printable(given, 60)} is no file, and is not valid JSON ({error}). Check that the "
                    "shell passes its double quotes on."
                ) from None
            sample = None
        if sample is not None or predictor.recipe.options.text:
            rows = (
                isinstance(sample, list) and len(sample) > 0 and all(isinstance(row, dict) for row in sample)
            )
            several = rows and isinstance(predictor.recipe.inputs, TableInputs)
            yield from predictor.of_samples(
                sample if several else [given if sample is None else sample], notices
            )
            return
    with tempfile.TemporaryDirectory() as downloads:
        yield from predictor.of_files(locate(given, Path.cwd(), Path(downloads)), notices)


def _flat(prediction: dict[str, Any]) -> dict[str, Any]:
    if isinstance(values := prediction.get("value"), list):
        return {f"value {place}": value for place, value in enumerate(np.ravel(values).tolist(), start=1)}
    chances = {f"p({name})": chance for name, chance in prediction.get("probabilities", {}).items()}
    return {**{key: value for key, value in prediction.items() if key != "probabilities"}, **chances}


def _in_words(prediction: dict[str, Any]) -> str:
    if "probabilities" in prediction:
        names = prediction["labels"] if "labels" in prediction else [prediction["label"]]
        return (
            ", ".join(f"{printable(name, 80)} ({prediction['probabilities'][name]:.0%})" for name in names)
            or "no label"
        )
    (value,) = prediction.values()
    if isinstance(value, str):
        return "\n".join(printable(line, 10_000) for line in value.splitlines())
    return ", ".join(f"{number:.7g}" for number in np.ravel(value))
