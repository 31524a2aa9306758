"""`edge-agent serve` with 16 clients against the bare ResNet-18, and while its model is replaced."""

import copy
import io
import itertools
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import torch
import tritonclient.http as triton
from numpy.typing import NDArray
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import np_to_triton_dtype

from benchmarks.rig import fashion
from benchmarks.rig.federation import AGENT, Federation
from benchmarks.rig.results import report, spread
from potluck.allocator import keep_freed_memory
from potluck.files import write_file
from potluck.inputs.arrays import ArrayInputs
from potluck.models.building import build
from potluck.training.exports import About, export_safetensors

_CLIENTS, _RUNS, _SECONDS, _SWAPS, _TARGET = 16, 9, 6.0, 10, 0.8


class Load(NamedTuple):
    seconds: list[float]  # of each request that was answered
    failed: int
    rounds: set[int]
    per_second: float


def under_load(address: str, name: str, sample: NDArray[Any], meanwhile: Callable[[], object]) -> Load:
    """Each client asks for one sample, and again as soon as it has the answer."""
    done, seconds, failures, rounds = threading.Event(), list[float](), list[Exception](), set[int]()

    def ask() -> None:
        given = triton.InferInput(name, list(sample.shape), np_to_triton_dtype(sample.dtype))
        given.set_data_from_numpy(sample)
        with triton.InferenceServerClient(address) as client:
            while not done.is_set():
                began = time.monotonic()
                try:
                    rounds.add(client.infer("model", [given]).get_response()["parameters"]["round"])
                    seconds.append(time.monotonic() - began)
                except Exception as error:
                    failures.append(error)

    started = time.monotonic()
    with ThreadPoolExecutor(_CLIENTS) as pool:
        clients = [pool.submit(ask) for _ in range(_CLIENTS)]
        try:
            meanwhile()
        finally:
            done.set()
        for client in clients:
            client.result()
    return Load(seconds, len(failures), rounds, len(seconds) / (time.monotonic() - started))


@torch.no_grad()
def bare(model: torch.nn.Module, side: int) -> float:
    model(x := torch.rand(_CLIENTS, 3, side, side))
    started = time.monotonic()
    for batches in itertools.count(1):
        model(x)
        if (passed := time.monotonic() - started) > _SECONDS:
            return batches * _CLIENTS / passed
    raise AssertionError


def batch_totals(address: str) -> NDArray[np.float64]:
    families = text_string_to_metric_families(httpx.get(f"http://{address}/metrics", trust_env=False).text)
    values = {sample.name: sample.value for family in families for sample in family.samples}
    return np.array([values[f"potluck_serve_batch_samples_{part}"] for part in ("sum", "count")])


def measure(running: Federation, side: int, whole: bool) -> dict[str, Any]:
    recipe = fashion.recipe_for({**fashion.mlp_job(0, 1), "model": {"name": "resnet18"}})
    recipe = recipe.model_copy(update={"inputs": ArrayInputs(shape=(3, side, side), level="unit")})
    model, path = build(recipe).module.eval(), running.folder / f"{side}.safetensors"
    write_file(path, export_safetensors(model, About(round=0, recipe=recipe)))
    server = running.start(*AGENT, "serve", path, "--listen", "127.0.0.1:0", "--accelerator", "cpu")
    address, chance = server.expect(r"at http://(\S+)")[1], np.random.default_rng(0)
    inputs: dict[str, NDArray[Any]] = {"x": chance.random((1, 3, side, side), np.float32)}
    if whole:
        photo = Image.fromarray(chance.integers(256, size=(60, 80, 3), dtype=np.uint8)).resize((640, 480))
        photo.save(file := io.BytesIO(), "JPEG")
        inputs["image"] = np.array([file.getvalue()], object)
    under_load(address, "x", inputs["x"], lambda: time.sleep(1))
    reordered = copy.deepcopy(model).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    alike = []  # the bare model with its weights laid out as the server has them
    plain, before, loads = [], batch_totals(address), {name: list[Load]() for name in inputs}
    for _ in range(_RUNS):
        plain.append(bare(model, side))
        alike.append(bare(reordered, side))
        for name, sample in inputs.items():
            loads[name].append(under_load(address, name, sample, lambda: time.sleep(_SECONDS)))
    samples, batches = batch_totals(address) - before
    figures: dict[str, Any] = {"bare_per_second": spread(plain), "mean_batch": round(samples / batches, 1)}
    for name, runs in loads.items():
        figures[name] = {
            "per_second": spread([run.per_second for run in runs]),
            "ratio": spread([run.per_second / speed for run, speed in zip(runs, plain, strict=True)]),
            "ratio_to_channels_last": spread([r.per_second / s for r, s in zip(runs, alike, strict=True)]),
            "median_seconds": round(float(np.median([s for run in runs for s in run.seconds])), 3),
            "failed": sum(run.failed for run in runs),
        }

    def swap() -> None:
        for number in range(1, _SWAPS + 1):
            write_file(path, export_safetensors(model, About(round=number, recipe=recipe)))
            server.expect(rf"took up the model of round {number}\b")
        time.sleep(2)

    if whole:
        load = under_load(address, "x", inputs["x"], swap)
        figures["swapping"] = {
            "swaps": _SWAPS,
            "answered": len(load.seconds),
            "failed": load.failed,
            "rounds_seen": len(load.rounds),
            "slowest_seconds": round(max(load.seconds), 2),
        }
    server.stop()
    return figures


def main() -> None:
    keep_freed_memory()  # as in the server; the bare model gains from it too
    with tempfile.TemporaryDirectory() as folder, Federation(Path(folder)) as running:
        usual, small = measure(running, 224, whole=True), measure(running, 32, whole=False)
    report("serving", {"threads": torch.get_num_threads(), "224": usual, "32": small})
    if usual["swapping"]["failed"] or usual["x"]["ratio"]["median"] < _TARGET:
        raise SystemExit(f"error: a request failed, or the server is below {_TARGET}x of the bare model.")


if __name__ == "__main__":
    main()
