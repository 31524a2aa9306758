"""`potluck.train`: a model and samples go in, and a trained module comes back."""

from __future__ import annotations

import contextlib
import copy
import numbers
import os
import tempfile
import time
from pathlib import Path
from typing import Any, Mapping

import safetensors.torch
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from torch import nn

from potluck.client.http import Client, job_path
from potluck.client.samples import save_samples
from potluck.client.sending import Sender
from potluck.data.locating import locate, locate_file
from potluck.errors import PotluckError, StorageError, first_line
from potluck.export_files import ABOUT_KEY
from potluck.inference import Export, load, ready_to_use
from potluck.job.parsing import parse_new_job
from potluck.models.torchscript import dump_script
from potluck.terminal import err, warn
from potluck.training.exports import About, Prepared

_POLL_SECONDS = 0.3
_PARALLEL = nn.DataParallel, nn.parallel.DistributedDataParallel


def train(
    model: nn.Module | str,
    x: Any = None,
    y: Any = None,
    *,
    local: str | None = None,
    epochs: int = 3,
    lr: float | None = None,
    batch_size: int | None = None,
    test: Any = None,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
    url: str | None = None,
    token: str | None = None,
    home: str | os.PathLike[str] | None = None,
) -> Any:
    """Trains a model on the coordinator's devices, and gives it back in eval mode, with `predict`.

    `model` is a name as in a job file, or a module that `torch.jit.script` takes, of which a copy is trained.
    `x` is an array, which reaches the model as float32 and unscaled, a DataFrame, or a list of texts, rows or
    conversations. `y` holds the labels, or names their column. In place of `x`, `local` names the devices'
    own data. `settings` holds any other keys of a job file. The coordinator is the one that runs on this
    machine, unless `url` and `token` name another. Ctrl-C cancels the job.
    """
    if not isinstance(model, (nn.Module, str)):
        raise PotluckError('the model must be an instance of torch.nn.Module, or a name such as "mlp".')
    if (x is None) == (local is None):
        raise PotluckError("give either x, or local with the name that the devices offer their data under.")
    if not (test is None or hasattr(test, "columns") or (isinstance(test, (tuple, list)) and len(test) == 2)):
        raise PotluckError("test must be a pair: (samples, labels).")
    for argument, value in (("epochs", epochs), ("batch_size", 1 if batch_size is None else batch_size)):
        if not (isinstance(value, numbers.Integral) and value > 0):
            raise PotluckError(f"{argument} must be a whole number above 0.")
    module = None if isinstance(model, str) else _copy(model)
    with tempfile.TemporaryDirectory() as name:
        folder, extra = Path(name), dict(settings or {})
        splits = {"train": (x, y), "test": (test, None) if hasattr(test, "columns") else test or (None, None)}
        files, data = save_samples(folder, splits, own_model=module is not None)
        own: dict[str, dict[str, Any]] = {
            "model": {"name": model} if module is None else {"file": "model.pt"},
            "data": {**data, "local": local},
            "train": {"lr": lr, "batch_size": batch_size and int(batch_size)},
        }
        tables = {key: {**own[key], **more} for key in own if isinstance(more := extra.get(key, {}), dict)}
        title = str(model).rpartition("/")[2][:100] if module is None else type(module).__name__
        spec = parse_new_job({"name": title, "rounds": int(epochs), **extra, **tables})
        if module is not None:
            files["model"] = [folder / "model.pt"]
            files["model"][0].write_bytes(dump_script(_copy(module).cpu(), methods=("loss", "metrics")))
        for key in spec.files.keys() - files.keys():
            place = spec.files[key], Path.cwd(), folder
            files[key] = locate(*place) if key == "test" else [locate_file(*place)]
        with contextlib.closing(Client.find(Path(home) if home else None, url, token)) as client:
            job = Sender(client).submit(spec, files)["id"]
            try:
                _wait(client, job, progress)
            except KeyboardInterrupt:
                with contextlib.suppress(PotluckError):
                    client.post(job_path(job, "cancel"))
                raise
            client.download(job_path(job, "model"), folder / "trained", best=bool(spec.evaluate.patience))
        if module is None:
            return load(folder / "trained", allow_code=str(model).split(":")[1:2])
        return _trained(module, folder / "trained")


def _copy(model: nn.Module) -> nn.Module:
    """Without what DataParallel and torch.compile put around it."""
    while (
        inner := model.module if isinstance(model, _PARALLEL) else getattr(model, "_orig_mod", None)
    ) is not None:
        model = inner
    try:
        return copy.deepcopy(model)
    except (RuntimeError, TypeError) as error:
        hooks = {
            type(hook).__module__ for layer in model.modules() for hook in layer._forward_pre_hooks.values()
        }
        if found := sorted(hook for hook in hooks if hook.startswith("torch.nn.utils.")):
            raise PotluckError(
                f"the model uses {found[0]}, which TorchScript cannot train. Remove that first."
            ) from None
        raise PotluckError(f"the model cannot be copied: {first_line(error)}.") from None


def _trained(module: nn.Module, path: Path) -> Any:
    """The module itself, unless its samples are prepared first: then it stands behind that preparation."""
    with safetensors.safe_open(str(path), framework="pt") as file:
        about = About.parse(file.metadata()[ABOUT_KEY])
        # Scripting also saves the buffers that a module has asked not to have saved.
        module.load_state_dict({name: file.get_tensor(name) for name in module.state_dict()})
    export = Export(about, module.eval())
    if Prepared(about.recipe, module).changes:
        return ready_to_use(export).to(next(module.parameters()).device)
    for name, value in (("predict", export.predictor.predict), ("classes", about.recipe.targets.names)):
        if not hasattr(module, name):
            setattr(module, name, value)
    return module


def _wait(client: Client, job: str, shown: bool) -> None:
    columns = (
        BarColumn(20),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=err, disable=not shown) as bar:
        task, done, told = bar.add_task(""), 0, set()
        while True:
            try:
                status = client.get(job_path(job), since=max(1, done))
            except StorageError as error:
                bar.update(task, description=str(error))
                time.sleep(_POLL_SECONDS)
                continue
            for notice in (notice for notice in status["notices"] if notice not in told):
                warn(notice)
                told.add(notice)
            done, loss = status["rounds_done"], status["train_loss"]
            words = status["reason"] if loss is None else f"loss {loss:.4f}; {status['reason']}"
            bar.update(task, completed=done, total=status["rounds_total"], description=words)
            if status["state"] == "finished":
                return
            if status["state"] in ("failed", "cancelled"):
                raise PotluckError(f"the job {job[:8]} has ended ({status['state']}): {status['reason']}")
            time.sleep(_POLL_SECONDS)
