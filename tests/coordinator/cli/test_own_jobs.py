"""Owners' own models and volunteers' own data, from the command line to the exported file."""

import csv
import json

import numpy as np
import pandas as pd
import psutil
import pytest
import safetensors.torch
import torch
from PIL import Image

import potluck
from benchmarks.rig.federation import AGENT, Federation, run
from benchmarks.rig.process import until
from potluck.models.torchscript import load_script
from tests import samples
from tests.jobs import saved

KINDS = {"oak": -3, "Elm": 0, "ash": 3}


def trees(path, kinds, rows, order=("height", "girth", "kind"), mode="w"):
    random = np.random.default_rng(rows)
    with path.open(mode, newline="") as file:
        writer = csv.DictWriter(file, order)
        if mode == "w":
            writer.writeheader()
        for kind in kinds * rows:
            writer.writerow(
                {"height": KINDS[kind] + random.normal(0, 0.3), "girth": random.normal(), "kind": kind}
            )
    return path


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with Federation(folder) as made:
        made.serve("--allow-code", "tests")
        a, b = (
            trees(folder / "a.csv", ["oak", "Elm"], 60),
            trees(folder / "b.csv", ["Elm", "ash"], 50, ("kind", "girth", "height")),
        )
        made.join(
            "a",
            "--data",
            f"trees={a}",
            "--allow-code",
            "tests",
            "--export",
            f"trees={folder / 'live.safetensors'}",
        )
        made.join("b", "--data", f"trees={b}")
        made.await_online(2)
        yield made
    assert not any("Traceback" in process.output for process in made.processes)


@pytest.mark.slow
def test_tables_match_by_name_grow_and_keep_a_devices_export_fresh(fleet):
    settings = {"name": "trees", "rounds": 12, "model": {"name": "mlp"}, "data": {"local": "trees"}}
    job = fleet.submit({**settings, "train": {"batch_size": 16, "lr": 0.02}, "round": samples.everyone(2)})
    assert fleet.finish(job)["rounds"][-1]["samples"] == 220
    trees(fleet.folder / "b.csv", ["oak"], 30, ("kind", "girth", "height"), mode="a")
    assert fleet.cli("start-round", "trees").returncode == 0
    assert fleet.status(job)["rounds"][-1]["samples"] == 250
    live = fleet.folder / "live.safetensors"
    until(lambda: live.exists() and potluck.load(live).round == 13)
    model = potluck.load(live)
    x = torch.tensor(
        [
            [{"height": float(height), "girth": 0}[column] for column in model.columns]
            for height in KINDS.values()
        ]
    )
    assert [model.classes[number] for number in model(x).argmax(1)] == list(KINDS)


def test_a_table_on_the_devices_is_scaled_by_their_sums_and_predicted_on_raw(fleet):
    test = saved(fleet.folder, "kind,girth,height\n" + "oak,0,-3\nelm,0,0\nash,0,3\n" * 4, "heights.csv")
    settings = {"name": "heights", "rounds": 4, "model": {"name": "mlp"}, "round": samples.everyone(2)}
    settings.update(
        data={"local": "trees", "label": "height", "test": test.name}, evaluate={"metric": "rmse"}
    )
    said = fleet.cli("submit", fleet.job_file(settings), "--wait").stdout
    assert "task: regression of height, from 2 columns, with categories in kind; adam" in said
    status = fleet.status("heights")
    errors = [round_["metrics"]["rmse"] for round_ in status["rounds"]]
    assert status["best_round"] == 1 + np.argmin(errors) and min(errors) < 0.7
    model, output = fleet.export(status["id"], best=True), fleet.folder / "out.csv"
    found = json.loads(
        run(*AGENT, "predict", model, test, '{"kind": "Ash", "girth": null}', "--json", "-o", output).stdout
    )
    assert [one["value"] for one in found] == pytest.approx([-3, 0, 3] * 4 + [3], abs=1)
    assert len(output.read_text().splitlines()) == 14
    bad = {**settings, "model": {"name": "mlp", "args": {"hiden": [3]}}}
    samples.one_error(fleet.cli("submit", fleet.job_file(bad), "--check"), 'Did you mean "hidden"')


def test_a_job_that_has_learnt_nothing_says_so(fleet):
    notices = fleet.finish(
        fleet.submit({**samples.job(), "data": {"train": samples.TEST}, "train": {"lr": 1e-9}})
    )["notices"]
    assert "no better than guessing" in notices[-1] and "lr = 1e-09" in notices[-1]


@pytest.mark.slow
def test_python_trains_on_a_data_frame_and_on_the_devices_own_data(fleet):
    frame, common = pd.read_csv(fleet.folder / "a.csv"), {"home": fleet.home, "progress": False}
    for parameter in (linear := torch.nn.Linear(2, 3)).parameters():  # or the answer would hang on the draw
        torch.nn.init.zeros_(parameter)
    for model in (
        potluck.train("mlp", frame, "kind", **common),
        potluck.train(linear, local="trees", lr=0.1, settings={"round": samples.everyone(2)}, **common),
    ):
        assert model.predict([{"girth": 0, "height": -3}])[0]["label"] == "oak"


def test_python_gives_back_what_went_in(fleet):
    x = np.random.default_rng(0).normal(size=(128, 4))
    y, common = (x[:, 0] > 0).astype(int), {"home": fleet.home, "progress": False, "batch_size": 16}
    net = torch.nn.Sequential(torch.nn.Linear(4, 2))
    for parameter in net.parameters():  # or the score would hang on the draw
        torch.nn.init.zeros_(parameter)
    net.register_buffer("offset", torch.tensor([1700000001.0], dtype=torch.float64))
    raw, settings = torch.tensor(x * 10 + 20).bfloat16(), {"data": {"transform": {"mean": 20, "std": 10}}}
    trained = potluck.train(torch.nn.DataParallel(net), raw, y, settings=settings, **common)
    assert (trained(raw).argmax(1).numpy() == y).mean() > 0.9 and trained.model.offset.item() == 1700000001
    with pytest.raises(potluck.PotluckError, match=r"y\[5\] has no label"):
        potluck.train(net, x, ["no", "yes"] * 2 + ["no", None] + ["yes"] * 122, **common)
    with pytest.warns(FutureWarning), pytest.raises(potluck.PotluckError, match="weight_norm"):
        potluck.train(torch.nn.utils.weight_norm(torch.nn.Linear(4, 2)), x, y, **common)


def test_own_code_runs_with_its_loss_and_metrics_only_where_it_is_allowed(fleet):
    settings = {
        "rounds": 3,
        "model": {"name": "python:tests.own_models:Fitter", "args": {"width": 4}},
        "data": {"local": "trees", "label": "height", "columns": ["girth"]},
        "train": {"loss": "mse", "lr": 0.01},
        "evaluate": {"holdout": 0.2},
        "round": samples.everyone(2),
    }
    waiting = fleet.submit(settings)
    until(lambda: "1 of them not started with `--allow-code tests`" in fleet.status(waiting)["reason"])
    fleet.client.post(f"jobs/{waiting}/cancel")
    job = fleet.submit({**settings, "round": {}})
    last = fleet.finish(job)["rounds"][-1]
    assert last["devices"] == 1 and last["test_loss"] < 0 and last["test_accuracy"] is None
    assert 0 <= last["metrics"]["within_half"] <= 1
    with pytest.raises(potluck.PotluckError, match="allow_code"):
        potluck.load(fleet.export(job))
    assert potluck.load(fleet.export(job, best=True), allow_code=["tests"])(torch.ones(5, 1)).shape == (5, 1)
    for name, cause in (
        ("python:json:loads", "--allow-code json"),
        ("python:tests.samples:Recipe", "another package"),
    ):
        file = fleet.job_file({**samples.job(), "model": {"name": name}})
        samples.one_error(fleet.cli("submit", file), cause)


@pytest.mark.slow
def test_an_image_folder_is_checked_trained_and_exported_with_its_transform(fleet):
    random = np.random.default_rng(0)
    for number in range(48):
        (folder := fleet.folder / "photos" / ("dark", "light")[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(100, size=(20 + number, 24, 3)) + 150 * (number % 2)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.JPG", "JPEG")
    (folder / "broken.png").write_bytes(b"")
    transform = {"resize": 12, "crop": 8, "flip": True, "mean": [0.5], "std": 0.25}
    data = {"train": "photos", "transform": transform}
    file = fleet.job_file(
        {
            "name": "photos",
            "rounds": 3,
            "model": {"name": "cnn"},
            "data": data,
            "train": {"batch_size": 4, "lr": 0.01},
        }
    )
    checked = fleet.cli("submit", file, "--check").stdout
    assert "skipped 1 file, such as photos/light/broken.png" in checked and "each way in a round" in checked
    for _ in range(2):  # the second finds the folder unchanged
        assert fleet.cli("start-round", file, "--rounds", 2).returncode == 0
    photos = torch.tensor([40, 210], dtype=torch.uint8).view(2, 1, 1, 1).expand(2, 30, 50, 3)
    outputs = []
    for name in ("photos.pt", "photos.safetensors"):
        fleet.cli("export", "photos", "-o", fleet.folder / name)
        model = potluck.load(fleet.folder / name)
        outputs.append(model(photos))
        assert [model.classes[number] for number in outputs[-1].argmax(1)] == ["dark", "light"]
    torch.testing.assert_close(*outputs)
    with pytest.raises(ValueError, match="give a batch"):
        model(photos[0].numpy())
    swapped = {
        "model": {"name": "cnn", "weights": "photos.safetensors"},
        "data": {**data, "classes": ["light", "dark"]},
    }
    fleet.finish(
        job := json.loads(fleet.cli("submit", fleet.job_file({**swapped, "rounds": 1}), "--json").stdout)[
            "id"
        ]
    )
    torch.testing.assert_close(potluck.load(fleet.export(job, round=0))(photos).flip(1), outputs[0])
    torch.testing.assert_close(load_script((fleet.folder / "photos.pt").read_bytes())(photos), outputs[0])


@pytest.mark.slow
def test_a_job_starts_from_given_weights_keeps_frozen_ones_and_stops_early(fleet):
    start = {name: torch.randn(entry.shape) / 30 for name, entry in samples.LAYOUT.entries.items()}
    safetensors.torch.save_file(start, fleet.folder / "start.safetensors")
    settings = samples.job(rounds=500, evaluate={"patience": 2}, strategy={"name": "DiLoCo"})
    settings["model"].update(weights="start.safetensors", freeze=["1.*"])
    assert "stopped early" in fleet.cli("submit", fleet.job_file(settings), "--wait").stdout
    status = fleet.status(settings["name"])
    end = safetensors.torch.load_file(fleet.export(status["id"]))
    assert status["state"] == "finished" and status["rounds_done"] < 500
    assert torch.equal(end["1.weight"], start["1.weight"]) and not torch.equal(
        end["3.weight"], start["3.weight"]
    )


@pytest.mark.slow
def test_a_sweep_ranks_its_jobs_marks_one_that_diverges_and_keeps_text_as_text(fleet):
    grid = {"train.lr": [1e30, 1e-6, 0.05], "model.args.hidden": [[16], [0]]}
    result = fleet.cli(
        "sweep",
        fleet.job_file({**samples.job(), "name": "=1+1", "sweep": grid}),
        "--max-parallel",
        2,
        "--json",
    )
    ranking = [
        (job["train.lr"], job["state"]) for job in json.loads(result.stdout) if job["state"] != "refused"
    ]
    assert ranking == [(0.05, "finished"), (1e-6, "finished"), (1e30, "diverged")]
    with (fleet.folder / "=1+1-results.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 6 and rows[0]["name"] == "'=1+1-5" and float(rows[0]["test_accuracy"]) > 0.3


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux, to cap a process's memory")
@pytest.mark.slow
def test_an_agent_short_of_memory_sends_the_same_update(federation, tmp_path):
    random = np.random.default_rng(0)
    np.savez(tmp_path / "wide.npz", x=random.normal(size=(4096, 4)), y=random.integers(2, size=4096))
    settings = {
        "rounds": 2,
        "model": {"name": "mlp", "args": {"hidden": [16384]}},
        "data": {"train": "wide.npz"},
        "train": {"batch_size": 4096, "lr": 0.001},
        "compression": {"codec": "none"},
    }
    agent, results = federation.serve().join("a"), []
    for capped in (False, True):
        if capped:  # one layer's output for the whole batch is 268 MB
            (worker,) = psutil.Process(agent.popen.pid).children()
            worker.rlimit(psutil.RLIMIT_DATA, (worker.memory_info().data + 200_000_000, psutil.RLIM_INFINITY))
        job = federation.submit(settings)
        assert federation.finish(job)["state"] == "finished"
        assert agent.output.count("memory is short") == capped
        results.append(safetensors.torch.load_file(federation.export(job)))
    torch.testing.assert_close(*results, rtol=0, atol=1e-7)
