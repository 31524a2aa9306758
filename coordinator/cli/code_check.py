"""`coordinator submit --check` for a script: one round on the owner's machine, as a device would run it."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import platformdirs
import psutil
from rich.console import Console

from coordinator.cli.submitting import JobFile
from coordinator.jobs.own_code import code_recipe
from potluck.codecs.delta import encode_delta
from potluck.data.archives import packed
from potluck.data.locating import named_by
from potluck.errors import PotluckError
from potluck.files import delete
from potluck.job.spec import JobSpec
from potluck.models.starting import overlay
from potluck.own_code.outlines import require_finite, staying
from potluck.own_code.process import Machine, Process
from potluck.own_code.script import Script
from potluck.own_code.watchdog import limits_for
from potluck.own_code.workplace import prepare
from potluck.sandbox import kinds
from potluck.text import suggest
from potluck.units import count, format_duration, format_size
from protos.v1.device_pb2 import Assignment

_SCRATCH_BYTES = 5_000_000_000  # as on a device with the default --cache-size


def check_script(file: JobFile, given: str | None, console: Console) -> dict[str, Any]:
    """The script's output goes to the terminal, since it is the owner's own."""
    spec, sandbox = file.spec, kinds.for_scripts()
    with tempfile.TemporaryDirectory(prefix="potluck-check-") as name:
        folder, files = Path(name), dict(file.data)
        if served := files.get("train"):
            files["train"] = [_as_sent(served[0], folder)]
        recipe = code_recipe(spec, files)
        data = files.get("train") or _own_data(file, given, folder)
        console.print(f"Running one round here, in {sandbox or 'no sandbox, since this machine has none'}.")
        place = prepare(
            recipe,
            files["code"][0],
            data,
            folder / "run",
            platformdirs.user_cache_path("potluck") / "environments",
        )
        machine = Machine(sandbox, None, psutil.cpu_count() or 1, 0, limits_for(recipe, _SCRATCH_BYTES))
        process = Process(recipe, place, machine, spec.rounds, _show, lambda: False)
        try:
            script = Script(recipe, process)
            weights, notices = script.first_weights, staying(script.outline)
            notices += overlay(weights, files["weights"][0]) if "weights" in files else []
            notices += ["this check does not load the other job's weights"] * bool(spec.model.job_weights)
            require_finite(script.layout, weights)
            config = (
                {"proximal-mu": spec.strategy.args.get("proximal_mu", 0)}
                if spec.strategy.name == "FedProx"
                else {}
            )
            shards = range(recipe.shard_count // max(2, spec.round.min_devices))
            order = Assignment(round=1, rounds=spec.rounds, seed=spec.seed, shards=shards, config=config)
            report, changes, _, took_share = script.run(order, weights, {}, {}, lambda *_: True)
        finally:
            process.close()
            delete(place.folder)
    _check_scores(spec, list(report.holdout.metrics))
    if not any(changes[name].any() for name in script.layout.names("parameter")):
        raise PotluckError(
            "the round changed no shared parameter. Train the model that potluck.rounds is given."
        )
    if recipe.served and not took_share:
        notices.append("the script does not use round.indices, so every device trains on all of the data")
    size = len(encode_delta(script.layout, changes, 0, recipe.compression.codec, recipe.compression.ratio))
    scores = "".join(f", {name} {value:.4g}" for name, value in sorted(report.holdout.metrics.items()))
    parameters, samples = count(script.layout.parameter_count, "parameter"), count(report.samples, "sample")
    console.print(f"It trained {parameters} on {samples} in {format_duration(report.train_seconds)}.")
    console.print(
        f"Figures: train loss {report.train_loss:.4g}{scores}. An update takes {format_size(size)}."
    )
    for notice in notices:
        console.print(f"note: {notice}")
    return {
        "parameters": script.layout.parameter_count,
        "samples": {"train": report.samples},
        "notices": notices,
    }


def _show(output: bytes) -> None:
    sys.stderr.buffer.write(output)
    sys.stderr.flush()


def _as_sent(path: Path, folder: Path) -> Path:
    if not path.is_dir():
        return path
    with (archive := folder / f"{path.resolve().name}.tar").open("wb") as file:
        file.writelines(packed(path.resolve()))
    return archive


def _own_data(file: JobFile, given: str | None, downloads: Path) -> list[Path]:
    if not (name := file.spec.data.local):
        return []
    if given:
        return named_by(given.removeprefix(f"{name}="), Path.cwd(), downloads)
    if not file.by_hand:
        raise PotluckError(
            f"{file.path} trains on the devices' own data. Give some to try it on, with --data PATH."
        )
    return [file.by_hand]


def _check_scores(spec: JobSpec, given: list[str]) -> None:
    if (metric := spec.evaluate.metric) and given and metric not in given:
        raise PotluckError(
            f'[evaluate] metric is "{metric}", and round.score gave no such score. {suggest(metric, given)}'
        )
    if (metric or spec.evaluate.patience) and not given:
        raise PotluckError("[evaluate] needs a score. Call round.score before each round's training.")
