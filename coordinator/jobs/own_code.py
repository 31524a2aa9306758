"""A job that runs its owner's script. The coordinator keeps the script's files, and never runs them."""

import itertools
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from coordinator.aggregation.strategies import min_updates
from coordinator.jobs.recipes import suited_to_job
from coordinator.storage.blobs import Hold
from potluck.data.archives import members
from potluck.errors import PotluckError
from potluck.files import hash_file
from potluck.hub import Repository
from potluck.job.code import LARGEST_BUNDLE, MOST_FILES, CodeSpec, Shipped
from potluck.job.flower_app import FLOWER_VERSION, App, read_app
from potluck.job.recipe import CodeRecipe
from potluck.job.spec import JobSpec
from potluck.units import format_size

# A script's served data is dealt in so many parts, whatever it counts.
_SHARDS = 128


def code_recipe(spec: JobSpec, files: Mapping[str, Sequence[Path]]) -> CodeRecipe:
    """This blocks."""
    assert spec.code
    if len(data := files.get("train", ())) > 1:
        raise PotluckError("[data] train: beside [code], it takes one file or one folder.")
    try:
        names = _names_in(bundle := files["code"][0])
    except PotluckError as error:
        raise error.at('files["code"]') from None
    if spec.code.script not in names:
        raise PotluckError(f'files["code"] has no code/{spec.code.script}, which [code] run names.')
    app = _app_in(bundle, spec.code) if spec.is_app else None
    requirements = [*(app.requirements if app else ()), *spec.code.requirements]
    recipe = CodeRecipe(
        format=2,
        code=spec.code.model_copy(update={"requirements": requirements}),
        app=app,
        bundle=_shipped(bundle),
        files=names,
        commits={model: Repository.of(f"hf:{model}").folder().name for model in spec.code.hub},
        seed=0 if app else spec.seed,  # a ServerApp's is secret
        compression=spec.compression,
        local_seconds=spec.train.local_seconds,
        local=spec.data.local,
        data=_shipped(data[0]) if data else None,
        shard_count=max(_SHARDS, spec.round.max_devices or 0, spec.round.min_devices, min_updates(spec))
        * len(data),
    )
    return suited_to_job(recipe, spec)


def keep_shipped(
    recipe: CodeRecipe, files: Mapping[str, Sequence[Path]], hold: Hold
) -> list[tuple[str, str]]:
    """Each blob, with what it is for. This blocks."""
    return [
        (key, hold.adopt(files[key][0], shipped.sha256).digest)
        for key, shipped in zip(("code", "train"), recipe.shipped, strict=False)
    ]


def app_notices(app: App, spec: JobSpec) -> list[str]:
    loosened = [
        f"the app asks for {', '.join(app.loosened)}, and gets Flower {FLOWER_VERSION} and each machine's "
        "own PyTorch."
    ]
    compression = (
        "every message travels exactly."
        if spec.compression.codec == "none"
        else "where a `train` reply mirrors the arrays that were sent, their float32 matrices are "
        "compressed, with loss, and devices train and evaluate on that copy of the model. All else, and an "
        "app with mods, travels exactly. If those matrices are no weights, use --codec none."
    )
    return [*loosened * bool(app.loosened), compression]


def _app_in(bundle: Path, code: CodeSpec) -> App:
    project = next(file.read() for name, file in members(bundle) if name == f"code/{code.script}")
    return read_app(project, code.config)


def _shipped(path: Path) -> Shipped:
    return Shipped(name=path.name, sha256=hash_file(path), size=path.stat().st_size)


def _names_in(bundle: Path) -> list[str]:
    most = f"{MOST_FILES:,} files and {format_size(LARGEST_BUNDLE)}"
    limits = f"it takes a plain tar archive of a folder code/, with {most} at most."
    with bundle.open("rb") as file:
        plain = file.read(262)[257:] == b"ustar"
    if not plain or bundle.suffix != ".tar" or bundle.stat().st_size > 2 * LARGEST_BUNDLE:
        raise PotluckError(limits)
    try:
        names = [name for name, _ in itertools.islice(members(bundle), MOST_FILES + 1)]
    except tarfile.TarError:
        raise PotluckError(limits) from None
    if len(names) > MOST_FILES or not all(name.startswith("code/") for name in names):
        raise PotluckError(limits)
    return [name.removeprefix("code/") for name in names]
