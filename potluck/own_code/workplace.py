"""The folder in which a script runs: its code, its data, its models from the Hub, and its scratch."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Mapping, NamedTuple, Sequence

from potluck.data.archives import files_in, unpack
from potluck.errors import Code, PassingError
from potluck.files import delete, hash_file
from potluck.hub import Repository
from potluck.job.code import Shipped
from potluck.job.recipe import CodeRecipe
from potluck.own_code import data_path
from potluck.own_code.environments import environment_for


class Workplace(NamedTuple):
    folder: Path
    packages: Path | None
    outside: list[Path]  # what else the script may read
    variables: dict[str, str]

    @property
    def code(self) -> Path:
        """A fresh copy within the scratch, since scripts write beside themselves."""
        return self.scratch / "code"

    @property
    def scratch(self) -> Path:
        return self.folder / "scratch"

    @property
    def readable(self) -> list[Path]:
        return [self.folder / "given", *filter(None, [self.packages]), *self.outside]


def prepare(
    recipe: CodeRecipe,
    bundle: Path,
    data: Sequence[Path],
    folder: Path,
    environments: Path,
    linked: Mapping[str, str] | None = None,
) -> Workplace:
    """`data` is what a volunteer offers, or the served blob. A Flower app may have both, the blob last."""
    packages = environment_for(recipe.code.requirements, environments)
    delete(folder := folder.resolve())
    place, given = Workplace(folder, packages and packages.resolve(), [], {}), folder / "given"
    given.mkdir(parents=True)
    unpack(bundle, place.scratch)
    for name in ("tmp", "home"):
        (place.scratch / name).mkdir()
    if recipe.app:
        place.outside.extend(path.resolve() for path in (data[:-1] if recipe.data else data))
        _show_to_app({name: Path(path).resolve() for name, path in (linked or {}).items()}, place)
        if recipe.data:
            top = (
                found if (found := _served(recipe.data, data[-1], given / "data")).is_dir() else found.parent
            )
            _show_to_app({file.relative_to(top).as_posix(): file for file in files_in(top)}, place)
    elif data:
        found = _served(recipe.data, data[0], given / "data") if recipe.data else _offered(data, given, place)
        place.variables[data_path.VARIABLE] = str(found)
    for model, commit in recipe.commits.items():
        _from_the_hub(Repository.of(f"hf:{model}"), commit, place)
    place.variables["HF_HUB_CACHE"] = str(place.scratch / "hub")
    return place


def _show_to_app(paths: Mapping[str, Path], place: Workplace) -> None:
    """In its working folder, where Hugging Face's `load_dataset` looks first. What is there stays."""
    for name, target in paths.items():
        link = place.code / name
        free = not (link.exists() or any(map(Path.is_file, link.parents)))
        if free and place.code in link.resolve().parents:
            _link(target, link)


def _served(shipped: Shipped, blob: Path, folder: Path) -> Path:
    if hash_file(blob) != shipped.sha256:
        blob.unlink()
        raise PassingError("cached data was damaged, and is fetched again", Code.DAMAGED)
    folder.mkdir()
    if not shipped.is_folder:
        return Path(shutil.copyfile(blob, folder / shipped.name))
    unpack(blob, folder)
    tops = list(folder.iterdir())
    return tops[0] if len(tops) == 1 and tops[0].is_dir() else folder


def _offered(paths: Sequence[Path], given: Path, place: Workplace) -> Path:
    """Several files become a folder, in which nothing else that lies beside them shows."""
    real = [path.resolve() for path in paths]
    place.outside.extend(real)
    if len(paths) == 1:
        return real[0] if real[0].name == paths[0].name else _link(real[0], given / "data" / paths[0].name)
    top = Path(os.path.commonpath(paths))
    named = set(paths)
    for path, target in zip(paths, real):
        if named.isdisjoint(path.parents):  # or the link would be made among the volunteer's files
            _link(target, given / "data" / path.relative_to(top))
    return given / "data"


def _from_the_hub(named: Repository, commit: str, place: Workplace) -> None:
    """A cache that holds only the job's models, each at the commit that all devices have."""
    snapshot = named._replace(revision=commit).folder(weights=True)
    cache = place.scratch / "hub" / f"models--{named.name.replace('/', '--')}"
    for file in files_in(snapshot):
        place.outside.append(file.resolve())
        _link(file.resolve(), cache / "snapshots" / commit / file.relative_to(snapshot))
    (cache / "refs").mkdir(parents=True, exist_ok=True)
    for revision in {"main", named.revision}:
        (cache / "refs" / revision).write_text(commit)


def _link(target: Path, link: Path) -> Path:
    link.parent.mkdir(parents=True, exist_ok=True)
    if os.name == "posix":
        link.unlink(missing_ok=True)
        link.symlink_to(target)
    else:  # Windows lets only administrators make links
        shutil.copytree(target, link) if target.is_dir() else shutil.copyfile(target, link)
    return link
