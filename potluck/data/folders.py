"""Image folders: one folder for each class, or Tiny ImageNet's list of labels."""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from typing import Callable, Iterator

from potluck.data.archives import files_in, is_clutter
from potluck.data.decoding import open_text
from potluck.data.images import SUFFIXES, UNREADABLE, Picture, read_pictures
from potluck.data.reading import Part, Reading
from potluck.errors import PotluckError
from potluck.text import printable

_ANNOTATIONS = "val_annotations.txt"
_SPLITS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES + UNREADABLE)


def _split_of(path: Path) -> str | None:
    words = set(re.findall(r"[a-z]+", path.name.lower()))
    return next((split for split, names in _SPLITS.items() if words.intersection(names)), None)


def one_split(paths: list[Path], reading: Reading) -> list[Path] | None:
    """If the names show that these are a data set's splits, those of the one that is wanted."""
    present = set(map(_split_of, paths)) - {None}
    if "train" not in present or len(present) < 2:
        return None
    # Published test splits often have no labels.
    wanted = ("val" if "val" in present else "test") if reading.for_scoring else "train"
    return [path for path in paths if _split_of(path) == wanted]


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not is_clutter(entry.name))


def _is_class(folder: Path) -> bool:
    """It holds images, by themselves or in `images` as Tiny ImageNet has them."""
    entries = _entries(folder)
    if any(entry.name.lower() == _ANNOTATIONS for entry in entries):
        return False
    inner = (
        file for entry in entries if entry.name == "images" and entry.is_dir() for file in _entries(entry)
    )
    return any(is_image(path.name) for path in itertools.chain(entries, inner))


def innermost(folder: Path, reading: Reading, is_data: Callable[[str], bool]) -> Path:
    """An archive usually wraps its content in a folder, and the root of a data set holds its splits."""
    while True:
        entries = _entries(folder)
        folders = [entry for entry in entries if entry.is_dir()]
        if (split := one_split(folders, reading)) and len(split) == 1:
            folder = split[0]
        # A device may well have one class only.
        elif (
            len(folders) == 1
            and not _is_class(folders[0])
            and not any(is_data(e.name) for e in entries if e.is_file())
        ):
            folder = folders[0]
        else:
            return folder


def read_image_folder(folder: Path, reading: Reading) -> Iterator[Part]:
    listing = next((path for path in folder.iterdir() if path.name.lower() == _ANNOTATIONS), None)
    listed = _annotations(listing) if listing else None

    def pictures() -> Iterator[Picture]:
        labelled = False
        for path in files_in(folder):
            if is_image(path.name):
                parts = path.relative_to(folder).parts
                by_folder = parts[0] if len(parts) > 1 else None
                if label := by_folder if listed is None else listed.get(path.name.lower()):
                    labelled = True
                    yield Picture("/".join(parts), path, label)
                else:
                    reading.skip(printable("/".join(parts), 120), "it has no class")
        if not labelled:
            raise PotluckError("its images have no classes. Put those of each class in a folder of its name.")

    return read_pictures(pictures(), reading)


def _annotations(path: Path) -> dict[str, str]:
    labels = {}
    with open_text(path) as file:
        for number, line in enumerate(file, start=1):
            cells = [cell.strip() for cell in line.split("\t" if "\t" in line else None)]
            if len(cells) < 2 and any(cells):
                raise PotluckError(f"{path.name}, line {number}: give a file's name, a tab, and its class.")
            if any(cells):
                labels[cells[0].lower()] = cells[1]
    return labels
