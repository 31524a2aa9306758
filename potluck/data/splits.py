"""Tells a data set's splits from its classes, by their names and what is in them."""

from __future__ import annotations

import re
from typing import Sequence

from potluck.errors import PotluckError

_SPLITS = {
    "train": ("train", "training", "trainset"),
    "val": ("val", "valid", "validation", "validate", "dev", "eval", "evaluation", "holdout", "valset"),
    "test": ("test", "testing", "testset", "t10k"),
}
_FILLERS = {"set", "data", "split", "images", "imgs", "dataset"}


def _words(name: str) -> set[str]:
    return set(re.findall(r"t10k|[a-z]+", name.lower()))


def split_of(name: str) -> str | None:
    return next((split for split, words in _SPLITS.items() if _words(name).intersection(words)), None)


def only_names_a_split(name: str) -> bool:
    """As "train_set" does, and "bullet_train" does not."""
    return len(_words(name) - _FILLERS) == 1 and split_of(name) is not None


def wanted(splits: dict[str, str | None], for_scoring: bool) -> list[str]:
    """Of names with their splits. Those with none are the training data, if nothing else is."""
    present = set(splits.values())
    # Published test splits often have no labels.
    order: Sequence[str | None] = ("val", "test") if for_scoring else ("train", None)
    for split in (split for split in order if split in present):
        return [name for name in splits if splits[name] == split]
    if len(splits) > 1 and len(present) > 1:
        kind = "validation or test" if for_scoring else "training"
        raise PotluckError(f"it holds several splits, and none for {kind}. Name the one to use.")
    return list(splits)
