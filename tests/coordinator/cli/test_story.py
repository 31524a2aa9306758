"""The owner's commands, with real agents."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from benchmarks.rig.federation import COORDINATOR
from potluck.data.dataset import Dataset
from tests import samples
from tests.jobs import Job
from tests.samples import one_error


@pytest.fixture(scope="module", autouse=True)
def agents(_served):
    for part in range(2):
        _served.join(f"agent-{part}", "--data", f"clothes={samples.local_data(_served.folder, part, 2)}")
    _served.await_online(2)


def status(served, *job):
    return json.loads(served.cli("status", *job, "--json").stdout)


def plain_mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 32), nn.ReLU(), nn.Linear(32, 10))


def accuracy(model):
    with np.load(samples.TEST) as test:
        return float(
            (model(torch.from_numpy(test["x"])[:, None] / 255).argmax(1).numpy() == test["y"]).mean()
        )


def test_start_round_trains_continues_and_exports(served, tmp_path):
    settings = samples.job(rounds=4, round=samples.everyone(2))
    file = served.job_file(settings)
    shown = served.cli("start-round", file, "--rounds", 3).stdout
    first = status(served)
    assert (first["state"], [r["number"] for r in first["rounds"]]) == ("paused", [1, 2, 3])
    assert all(
        f"{r['test_accuracy']:.2%}" in shown and (r["devices"], r["samples"]) == (2, 6000)
        for r in first["rounds"]
    )
    for state, done in (("finished", 4), ("finished", 5)):
        assert served.cli("start-round", file).returncode == 0
        last = status(served, settings["name"])
        assert (last["id"], last["state"], len(last["rounds"])) == (first["id"], state, done)
    scores = [round_["test_accuracy"] for round_ in last["rounds"]]
    assert scores[-1] > 0.72

    plain = plain_mlp()
    for options, expected in (((), scores[-1]), (("--round", 2), scores[1]), (("--best",), max(scores))):
        served.cli("export", "-o", tmp_path / "m.safetensors", *options).check_returncode()
        plain.load_state_dict(load_file(tmp_path / "m.safetensors"))
        assert accuracy(plain) == pytest.approx(expected, abs=0.0011)
    served.cli("export", last["id"][:6], "-o", tmp_path / "m.pt").check_returncode()
    assert accuracy(torch.jit.load(tmp_path / "m.pt")) == pytest.approx(scores[-1], abs=0.0011)
    one_error(served.cli("export", "-o", tmp_path / "m.pt", "--round", 9), "no model for round 9")

    served.job_file({**settings, "train": {"lr": 0.01}})
    one_error(served.cli("start-round", file), "[train] lr", "--new")
    assert served.cli("start-round", file, "--new").returncode == 0 and status(served)["id"] != first["id"]


def test_local_data_trains_a_batchnorm_model_under_a_server_optimiser(served):
    model, strategy = (
        {"name": "cnn", "args": {"channels": [4, 8]}},
        {"name": "FedAvgM", "args": {"server_momentum": 0.5}},
    )
    file = served.job_file(
        samples.job(3, "clothes", model=model, strategy=strategy, round=samples.everyone(2))
    )
    result = json.loads(served.cli("submit", file, "--wait", "--json").stdout)
    assert result["state"] == "finished" and result["rounds"][-1]["test_accuracy"] > 0.7
    assert all(round_["bytes_data"] < 10_000 for round_ in result["rounds"])


def test_with_no_test_set_the_devices_supply_the_shape(served):
    job = served.submit({**samples.job(round=samples.everyone(2)), "data": {"local": "clothes"}})
    result = served.finish(job)
    assert result["state"] == "finished" and result["rounds"][-1]["test_accuracy"] is None
    assert load_file(served.export(job))["3.weight"].shape == (10, 32)


@pytest.mark.parametrize("codec", ["none", "int8", "lowrank", "topk", "auto"])
def test_each_codec_learns_at_its_size(served, codec):
    job = served.submit(
        samples.job(4, compression={"codec": codec}, round=samples.everyone(2), seed=len(codec))
    )
    rounds = served.finish(job)["rounds"]
    assert rounds[-1]["test_accuracy"] > 0.65
    most = {"none": 1.01, "int8": 0.26}.get(codec, 0.17) * rounds[-1]["bytes_uncompressed"] / 2
    assert all(round_["bytes_up"] < most and round_["bytes_down"] < most for round_ in rounds[1:])
    assert len({row["replica_hash"] for row in served.assignments(job, 4)}) == 1


def test_the_proximal_term_reaches_the_agents(served):
    def distance(strategy):
        job = served.submit(samples.job(1, "clothes", strategy=strategy, round=samples.everyone(2)))
        served.finish(job)
        return (
            load_file(served.export(job))["1.weight"] - load_file(served.export(job, round=0))["1.weight"]
        ).norm()

    assert distance({"name": "FedProx", "args": {"proximal_mu": 5.0}}) < distance({"name": "FedAvg"}) / 5


@pytest.mark.slow
def test_pause_resume_cancel_and_ctrl_c(served):
    file = served.job_file(samples.job(rounds=10**6))
    watcher = served.start(*COORDINATOR, "submit", file, "--wait", "--home", served.home)
    watcher.expect(r"\n +1 +\d")
    assert watcher.stop(signal.SIGINT) != 0 and "The job goes on" in watcher.output
    assert status(served)["state"] == "running"

    rival = served.submit(samples.job(rounds=10**6))  # a short one could end before `pause` looks
    one_error(served.cli("pause"), "several jobs are active")
    served.client.post(f"jobs/{rival}/cancel")
    assert "is paused" in served.cli("pause", file.stem).stdout
    assert served.finish(served.submit(samples.job()))["state"] == "finished"
    assert "is running" in served.cli("resume", file.stem).stdout
    assert "is cancelled" in served.cli("cancel").stdout
    one_error(served.cli("resume", file.stem), "has ended (cancelled)")
    assert file.stem in served.cli("jobs").stdout


def test_a_job_that_diverges_everywhere_fails_and_blames_no_device(served):
    result = served.cli(
        "start-round", served.job_file(samples.job(train={"lr": 1e30}, round=samples.everyone(2)))
    )
    one_error(result, "diverged on every device", "lower [train] lr")
    assert load_file(served.export(status(served)["id"]))["1.weight"].isfinite().all()
    one_error(served.cli("export", "-o", served.folder / "untrained.pt"), "has not been trained")
    assert {device["state"] for device in served.devices().values()} == {"online"}


@pytest.mark.parametrize(
    "tables",
    [
        {"strategy": {"name": "FedMedian"}},
        {"strategy": {"name": "QFedAvg"}},
        {"privacy": {"noise_multiplier": 0.001, "clipping_norm": 5.0}},
        {"round": {"mode": "async", "buffer": 1}, "rounds": 8},
    ],
    ids=["median", "q", "private", "async"],
)
def test_other_ways_to_combine_learn_too(served, tables):
    rounds = served.finish(served.submit({**samples.job(3, "clothes", round=samples.everyone(2)), **tables}))[
        "rounds"
    ]
    assert max(round_["test_accuracy"] for round_ in rounds) > (0.3 if "QFedAvg" in str(tables) else 0.6)


def test_a_private_job_refuses_batchnorm(served):
    settings = samples.job(
        model={"name": "cnn"},
        privacy={"noise_multiplier": 1.0, "clipping_norm": 1.0},
        round=samples.everyone(2),
    )
    one_error(served.cli("submit", served.job_file(settings)), "[privacy] cannot cover the BatchNorm")


@pytest.mark.parametrize("data", [{"local": "clothes"}, {"train": samples.TRAIN}], ids=["local", "served"])
def test_with_no_test_set_held_out_data_scores_every_round(served, data):
    settings = {**samples.job(3, round=samples.everyone(2), evaluate={"holdout": 0.2}), "data": data}
    settings["compression"] = {"codec": "none"}  # so that the published model is the master
    shown = served.cli("start-round", served.job_file(settings), "--rounds", 3).stdout
    rounds = status(served)["rounds"]
    assert all(4500 < r["samples"] < 5100 and f"{r['test_accuracy']:.2%}" in shown for r in rounds)
    sources = [samples.TRAIN] if "train" in data else sorted(served.folder.glob("part-*-of-2.npz"))
    parts = [Job(Path(source), holdout=0.2).held_out for source in sources]
    held_out = Dataset(np.concatenate([p.x for p in parts]), np.concatenate([p.y for p in parts]))
    for number in (1, 2, 3):
        (plain := plain_mlp()).load_state_dict(load_file(served.export(status(served)["id"], round=number)))
        logits = plain(torch.from_numpy(held_out.x) / 255).detach()
        loss = nn.functional.cross_entropy(logits, torch.from_numpy(held_out.y))
        assert rounds[number - 1]["test_loss"] == pytest.approx(float(loss), rel=1e-4)
