"""Works out what a folder holds: which split, and which of its files are the data."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Callable, NamedTuple, Sequence

from potluck.data import splits
from potluck.data.archives import files_in
from potluck.data.images import is_image
from potluck.data.names import listed
from potluck.errors import PotluckError

ANNOTATIONS = "val_annotations.txt"  # Tiny ImageNet's
# Folders that are named for the kind of file, and so are no class.
_NO_CLASSES = ("images", "imgs", "img", "photos", "pictures", "figures", "figs", "plots", "docs", "assets")


class Listing(NamedTuple):
    root: Path  # its subfolders are the classes, if it has any
    images: list[Path]
    others: list[Path]  # data files of the wanted split
    every: list[Path]
    elsewhere: set[Path]  # the files of other splits

    def class_of(self, image: Path) -> str | None:
        parts = image.relative_to(self.root).parts
        return parts[0] if len(parts) > 1 and parts[0].lower() not in _NO_CLASSES else None

    @property
    def classes(self) -> set[str]:
        return set(filter(None, map(self.class_of, self.images)))


def list_folder(folder: Path, is_data: Callable[[str], bool], for_scoring: bool) -> Listing:
    """An archive usually wraps its content in a folder, and the root of a data set holds its splits."""
    every = list(files_in(folder))
    usable = files = [path for path in every if is_image(path.name) or is_data(path.name)]
    root, above = folder, []
    while True:
        inside = _by_folder(root, files)
        names = _split_folders(root, inside, for_scoring)
        holding_images = [name for name in inside if any(is_image(path.name) for path in inside[name])]
        only = holding_images or list(inside)
        if not names and len(only) == 1 and not _is_class(root / only[0], inside[only[0]]):
            above += [
                path for path in files if path.parent == root or path.relative_to(root).parts[0] != only[0]
            ]
        elif len(names) > 1:
            files = [path for name in names for path in inside[name]]
            if holding_images:
                raise PotluckError(f"it holds several such splits: {listed(names)}. Name the one to use.")
            break
        elif names:
            only = names
            above += [path for path in files if path.parent == root and holding_images]
        else:
            break
        root, files = root / only[0], inside[only[0]]
    others = [path for path in (*above, *files) if not is_image(path.name)]
    by_name = {str(path): splits.split_of(path.name) for path in others}
    if set(by_name.values()) - {None} and len(set(by_name.values())) > 1:
        others = [Path(name) for name in splits.wanted(by_name, for_scoring)]
    images = [path for path in files if is_image(path.name)]
    loose = {path for path in above if is_image(path.name)}
    return Listing(root, images, others, every, set(usable) - {*images, *others} - loose)


def check_unambiguous(listing: Listing) -> None:
    """Folders that all hold the same subfolders may be the classes, or the subfolders may."""
    inner = defaultdict(set)
    for parts in (image.relative_to(listing.root).parts for image in listing.images):
        if len(parts) > 1:
            inner[parts[0]].add(parts[1] if len(parts) > 2 else None)
    shared = sorted(filter(None, set.intersection(*inner.values()))) if len(inner) > 1 else []
    if len(shared) > 1:
        raise PotluckError(
            f"are its classes {listed(sorted(inner))}, or {listed(shared)}? Keep each class's images in one "
            "folder, or list their labels in a metadata.csv with the columns file_name and label."
        )


def _by_folder(root: Path, files: Sequence[Path]) -> dict[str, list[Path]]:
    inside = defaultdict(list)
    for path in files:
        if len(parts := path.parts[len(root.parts) :]) > 1:
            inside[parts[0]].append(path)
    return inside


def _is_class(folder: Path, files: Sequence[Path]) -> bool:
    """It holds images, by themselves or, as in Tiny ImageNet, in `images`. A device may have one class."""
    images = [path for path in files if is_image(path.name)]
    if not images or any(path.name.lower() == ANNOTATIONS for path in files):
        return False
    own = sum(path.parent in (folder, folder / "images") for path in images)
    return 2 * own > len(images)


def _split_folders(root: Path, inside: dict[str, list[Path]], for_scoring: bool) -> list[str]:
    """Those of the wanted split, if these are splits. A class may be called "train", or "test_tube"."""
    found, nested = {}, False
    for name, files in inside.items():
        flat = _is_class(root / name, files)
        if splits.only_names_a_split(name) or (splits.split_of(name) and not flat):
            found[name], nested = splits.split_of(name), nested or not flat
    classes_beside = any(_is_class(root / name, inside[name]) for name in inside if name not in found)
    if not found or not (nested or (len(set(found.values())) > 1 and not classes_beside)):
        return []
    return splits.wanted({**dict.fromkeys(inside), **found}, for_scoring)
