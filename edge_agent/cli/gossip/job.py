"""A job file's data and model, ready to train in this process."""

from __future__ import annotations

import json
import logging
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping, Sequence

import numpy as np
import torch
from torch import nn

from potluck.data.blocks import Blocks
from potluck.data.dataset import Dataset
from potluck.data.locating import locate, locate_file
from potluck.data.names import name_key
from potluck.errors import PotluckError
from potluck.job.recipe import Recipe
from potluck.job.spec import JobSpec
from potluck.models.sources import ModelSource
from potluck.models.vetting import check_script
from potluck.training.engine import LocalEngine
from potluck.training.fitting import Fitter
from potluck.training.forms import TRIAL_SAMPLES, first_that_trains, trial_step
from potluck.training.reading import read_splits, survey_split

log = logging.getLogger(__name__)


@dataclass
class Job:
    spec: JobSpec
    recipe: Recipe
    engine: LocalEngine
    train: Blocks
    test: Blocks | None

    @property
    def model(self) -> nn.Module:
        return self.engine.model

    @property
    def meaning(self) -> dict[str, str]:
        """Equal shapes are not enough: each input and output must stand for the same thing on every peer."""
        targets, inputs = self.recipe.targets, self.recipe.inputs
        features = getattr(inputs, "features", ())
        # Hashes, since the categories may be a peer's own.
        hashes = {
            one.name: zlib.crc32(json.dumps(one.categories).encode()) for one in features if one.categories
        }
        categories = {f"the categories of {name_key(name)}": f"{crc:08x}" for name, crc in hashes.items()}
        lists = {"[data] classes": targets.names, "[data] columns": inputs.column_names}
        return {
            "[data] classes": str(targets.size),
            **{
                key: json.dumps([*map(name_key, names)], ensure_ascii=False)
                for key, names in lists.items()
                if names
            },
            **categories,
        }


def check_settings(spec: JobSpec, allow_code: Sequence[str], allow_scripts: bool) -> None:
    if spec.code:
        raise PotluckError("[code] needs a coordinator. For gossip in your own loop, use GossipPeer.")
    if spec.privacy:
        raise PotluckError("[privacy] needs a coordinator, since peers see each other's models. Remove it.")
    ModelSource(spec.model).check_allowed(allow_code, "If you trust it, give --allow-code {}.")
    if spec.model.file and not allow_scripts:
        raise PotluckError(
            f"{spec.model} is code, and gossip has no sandbox. "
            "If you trust it, give --allow-unsandboxed-models."
        )
    unused = [f"[{table}]" for table in ("strategy", "compression") if getattr(spec, table).model_fields_set]
    unused += [f"[round] {key}" for key in sorted(spec.round.model_fields_set - {"min_devices"})]
    unused += ["[evaluate] patience"] if spec.evaluate.patience else []
    if unused:
        log.warning("gossip has no use for the job's %s; the peers file steers it", ", ".join(unused))


def open_job(
    spec: JobSpec, base: Path, offers: Mapping[str, str], device: torch.device, scratch: Path
) -> Job:
    """Paths in `spec` start at `base`."""
    spec, recipe, data = _read(spec, base, offers, scratch)
    script = locate_file(spec.model.file, base, scratch).read_bytes() if spec.model.file else b""
    for notice in check_script(script, to_train=True) if spec.model.file else ():
        log.warning("%s", notice)
    start = locate_file(spec.files["weights"], base, scratch) if "weights" in spec.files else None
    if spec.model.job_weights is not None:
        raise PotluckError(
            '[model] weights = "job:..." needs a coordinator. Export that job, and name the file.'
        )
    sample = data["train"].take(np.arange(min(TRIAL_SAMPLES, recipe.train.batch_size)) % len(data["train"]))

    def attempt(candidate: Recipe) -> Job:
        engine = LocalEngine(candidate, device, script)
        weights, _, notices = trial_step(engine, candidate, sample, start, check=True)
        engine.layout.write(engine.model, weights)
        for notice in notices:
            log.warning("%s", notice)
        test = Blocks.of(data["test"]) if len(data.get("test", ())) else None
        return Job(spec, candidate, engine, Blocks.of(data["train"]), test)

    return first_that_trains(recipe, sample, attempt)


def _read(
    spec: JobSpec, base: Path, offers: Mapping[str, str], scratch: Path
) -> tuple[JobSpec, Recipe, dict[str, Dataset]]:
    local, files = spec.data.local, {}
    if local and local not in offers:
        raise PotluckError(
            f"the job trains on each peer's own data. Give this one's with --data {local}=PATH."
        )
    if offers and not local:
        raise PotluckError('--data needs a job with [data] local = "NAME", and this one has [data] train.')
    for split, source in (("train", offers[local] if local else spec.data.train), ("test", spec.data.test)):
        if source:
            (downloads := scratch / split).mkdir()
            try:
                files[split] = locate(source, base, downloads)
            except PotluckError as error:
                raise error.at(f"[data] {split}") from None
    # All peers must prepare samples alike, and they share no sums. So the job is fitted to data that all
    # have.
    if local and not spec.data.test:
        if spec.data.scale:
            raise PotluckError("[data] scale needs data that all peers have. Add [data] test.")
        spec = spec.model_copy(update={"data": spec.data.model_copy(update={"scale": False})})
    fitter, leading = Fitter(spec), "test" if local and spec.data.test else "train"
    spec, recipe, choices, notices = fitter.fit(
        survey_split(leading, files[leading], fitter.options, scratch), None
    )
    data, _, more = read_splits(files, recipe, scratch, spec.evaluate.holdout)
    log.info("task: %s", choices)
    for notice in (*notices, *more):
        log.warning("%s", notice)
    if "test" in data and (most := spec.evaluate.max_samples):
        data["test"] = data["test"].take(
            np.sort(np.random.default_rng(spec.seed).permutation(len(data["test"]))[:most])
        )
    if len(data["train"]) < 2:
        raise PotluckError("[data] train has 1 sample, and a peer needs 2. Add data.")
    return spec, recipe, data
