"""Image folders: one folder for each class, or Tiny ImageNet's list of labels."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator

from potluck.data.archives import files_in, is_clutter
from potluck.data.decoding import open_text
from potluck.data.images import SUFFIXES, UNREADABLE, Picture, read_pictures
from potluck.data.reading import Part, Reading
from potluck.errors import PotluckError
from potluck.text import printable

_ANNOTATIONS = "val_annotations.txt"
_SPLITS = ("train", "val", "valid", "validation", "test")


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES + UNREADABLE)


def innermost(folder: Path) -> Path:
    """An archive usually wraps its content in a folder, and the root of a data set holds its splits."""
    while True:
        entries = {entry.name.lower(): entry for entry in folder.iterdir() if not is_clutter(entry.name)}
        folders = {name: entry for name, entry in entries.items() if entry.is_dir()}
        if "train" in folders and all(name in _SPLITS for name in folders):
            return folders["train"]
        if len(entries) != 1 or not folders:
            return folder
        (only,) = folders.values()
        inside = [entry.name.lower() for entry in only.iterdir() if not is_clutter(entry.name)]
        if _ANNOTATIONS not in inside and any(is_image(name) or name == "images" for name in inside):
            return folder  # a device may well have one class only
        folder = only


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
