"""From a job's settings and its data to its recipe."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping, Sequence

from potluck.data.dataset import Dataset
from potluck.data.loading import Facts, load
from potluck.data.reading import Reading
from potluck.errors import PotluckError
from potluck.job.recipe import Recipe, arranged, transformed
from potluck.job.spec import JobSpec, Transform
from potluck.models.hub import model_folder, tokenizer_in


def read_splits(
    spec: JobSpec, files: Mapping[str, Sequence[Path]], folder: Path
) -> tuple[dict[str, Dataset], dict[str, Facts]]:
    """`files` has "train" and "test". The first of them settles the classes and the columns."""
    transform = spec.data.transform or Transform()
    reading = Reading(
        spec.train.targets,
        spec.data.label,
        spec.data.columns,
        spec.data.classes,
        size=(transform.resize[0], transform.resize[1]) if transform.resize else None,
        grey=transform.grey,
        tokenize=tokenizer_in(model_folder(spec.model)) if spec.model.kind == "hf" else None,
        sequence_length=spec.data.tokens,
        scratch=folder,
    )
    data, facts = {}, {}
    for split, paths in files.items():
        if paths:
            reading.for_scoring = split == "test"
            try:
                data[split], facts[split] = load(paths, reading)
            except PotluckError as error:
                raise error.at(f"[data] {split}") from None
            reading = reading.for_more(facts[split].class_names)
    if any(found.pixels for found in facts.values()):
        if max(transform.mean or [0]) > 1:
            raise PotluckError(
                "[data] transform: mean is above 1, and pixels have been divided by 255 by then. "
                "Divide mean and std by 255."
            )
        for split in (split for split in data if not facts[split].pixels and data[split].x.max() > 100):
            raise PotluckError(
                f"[data] {split} has values over 100, which reach the model as they are, while the other "
                "file's uint8 pixels are divided by 255. Save both in the same way."
            )
    return data, facts


def fitted_recipe(spec: JobSpec, facts: Facts | None) -> Recipe:
    """A language model needs no facts."""
    data = spec.data
    fitted: dict[str, Any] = {"input_shape": (data.tokens,), "classes": 0, "columns": data.columns}
    if facts and spec.train.targets != "tokens":
        names = data.classes or facts.class_names
        fitted = {
            "input_shape": transformed(facts.shape, spec.model, data.transform),
            "classes": max(2, len(names or ()) or facts.classes)
            if spec.train.targets == "classes"
            else facts.classes,
            "class_names": names,
            "label": facts.label,
            "columns": facts.columns,
        }
        if data.transform and (data.transform.resize or data.transform.crop):
            fitted["image_size"] = tuple(data.transform.resize or arranged(facts.shape)[1:])
    return Recipe(
        format=1,
        # The owner's paths are of no use to a device, and none of its business.
        model=spec.model.model_copy(update={"file": spec.model.file and "model.pt", "weights": None}),
        seed=spec.seed,
        train=spec.train,
        compression=spec.compression,
        local=data.local,
        holdout=spec.evaluate.holdout if data.local else None,
        transform=data.transform,
        **fitted,
    )


def check_fit(recipe: Recipe, splits: Mapping[str, Facts]) -> None:
    for name, facts in splits.items():
        if misfit := recipe.misfit(facts.shape, facts.classes):
            raise PotluckError(
                f"[data] {name} does not fit the model: {misfit}. Prepare train and test alike, "
                "and list every class in [data] classes if train lacks some."
            )


def pinned(recipe: Recipe) -> Recipe:
    """A language model is held to the revision that is here."""
    if recipe.model.kind != "hf":
        return recipe
    args = {**recipe.model.args, "revision": model_folder(recipe.model).name}
    return recipe.model_copy(update={"model": recipe.model.model_copy(update={"args": args})})
