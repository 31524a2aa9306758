"""set, delete, sweeps, metrics and starting from another job, from the command line."""

import csv
import json
import signal

import psutil
import pytest
import torch
from safetensors.torch import load_file

import potluck
from benchmarks.rig.federation import COORDINATOR, Federation
from benchmarks.rig.process import until
from coordinator.storage.bucket import Bucket
from potluck.errors import PotluckError
from tests import samples
from tests.coordinator.cli.test_own_jobs import trees


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("steering")) as made:
        made.serve().join("agent")
        yield made


def ok(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def restart(fleet):
    fleet.server.kill()
    fleet.serve()


def model(fleet, job, number):
    return load_file(fleet.export(job, round=number))


def moved(fleet, job, number):
    before, after = model(fleet, job, number - 1), model(fleet, job, number)
    return float(torch.cat([(after[name] - before[name]).flatten() for name in after]).norm())


def cached(fleet):
    cache = fleet.folder / "agent" / "cache"
    return {path.name for part in ("jobs", "blobs") for path in (cache / part).iterdir()}


def stored(fleet):
    return {path.name for path in (fleet.home / "blobs").iterdir() if len(path.name) == 64}


@pytest.mark.slow
def test_set_changes_the_rate_the_codec_and_the_length_and_the_metrics_say_so(fleet, tmp_path):
    file = fleet.job_file(settings := samples.job(2))
    job = json.loads(ok(fleet.cli("start-round", file, "--rounds", 2, "--json")))["id"]
    said = ok(fleet.cli("set", settings["name"], "train.lr=1e-6", "compression.codec=none", "rounds=4"))
    assert "from round 3" in said and "coordinator resume" in said
    ok(fleet.cli("start-round", file))  # the file has not changed, and does not undo that
    assert moved(fleet, job, 3) > 0 and fleet.status(job)["rounds_total"] == 4
    fleet.client.post(f"jobs/{job}/resume")
    rounds = fleet.finish(job)["rounds"]
    assert moved(fleet, job, 4) < moved(fleet, job, 2) / 100
    assert [r["bytes_up"] > samples.LAYOUT.travelling_bytes for r in rounds] == [False, False, True, True]
    assert "From round 3: train.lr = 1e-06, compression.codec = none" in ok(fleet.cli("status", job))

    ok(fleet.cli("export", job, "-o", tmp_path / "rounds.csv"))
    with (tmp_path / "rounds.csv").open(encoding="utf-8-sig") as table:
        rows = list(csv.DictReader(table))
    assert [float(row["test_accuracy"]) for row in rows] == [r["test_accuracy"] for r in rounds]
    assert [bool(row["changes"]) for row in rows] == [False, False, True, False]
    (other := tmp_path / "other.csv").write_text(theirs := "round,train_loss,test_loss,note\n1,2,3,keep\n")
    ok(fleet.cli("export", job, "-o", other))
    assert (tmp_path / "other.1.csv").read_text() == theirs
    data = trees(tmp_path / "data.csv", ["oak"], 2)
    samples.one_error(fleet.cli("export", job, "-o", data), "holds no job's metrics")

    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for _ in range(2):
        ok(fleet.cli("export", job, "--tensorboard", "-o", tmp_path / "runs"))
    (run,) = (tmp_path / "runs").iterdir()
    points = EventAccumulator(str(run)).Reload().Scalars("train/loss")
    assert [point.step for point in points] == [1, 2, 3, 4]
    assert [point.value for point in points] == pytest.approx([r["train_loss"] for r in rounds])


def test_a_job_that_has_diverged_goes_on_with_a_lower_rate(fleet):
    status = fleet.finish(job := fleet.submit(samples.job(1, train={"lr": 1e30})))
    assert status["code"] == "diverged" and "coordinator set" in status["reason"]
    fleet.client.post(f"jobs/{job}/set", keys={"train.lr": 0.05})
    fleet.client.post(f"jobs/{job}/resume")
    assert fleet.finish(job)["rounds"][0]["test_accuracy"] > 0.3


def test_a_change_that_waited_for_a_round_applies_to_it_once_that_has_failed(fleet):
    fleet.await_online(1)
    agent = psutil.Process(next(p for p in fleet.processes if "join" in p.popen.args).popen.pid)
    for worker in (workers := agent.children()):
        worker.suspend()
    job = fleet.submit(samples.job(1, train={"lr": 1e30}))
    until(lambda: fleet.assignments(job, 1))
    first = fleet.client.post(f"jobs/{job}/set", keys={"train.lr": 0.05})["from_round"]
    for worker in workers:
        worker.resume()
    assert first == 2 and fleet.finish(job)["code"] == "diverged"
    fleet.client.post(f"jobs/{job}/resume")
    status = fleet.finish(job)
    assert (status["state"], status["changes"][0]["round"]) == ("finished", 1)


def test_a_paused_job_finishes_if_it_is_given_the_rounds_that_it_has_done(fleet):
    fleet.finish(job := fleet.submit(samples.job(5), rounds=1))
    fleet.client.post(f"jobs/{job}/set", keys={"rounds": 1})
    assert fleet.finish(job)["state"] == "finished"


def test_a_job_that_waits_for_devices_can_be_told_to_need_fewer(fleet):
    job = fleet.submit(samples.job(1, round={"min_devices": 2}))
    assert fleet.client.post(f"jobs/{job}/set", keys={"round.min_devices": 1})["from_round"] == 1
    assert fleet.finish(job)["state"] == "finished"


def test_a_job_starts_from_another_with_a_new_class_and_the_old_scales(fleet, tmp_path):
    def submit(name, kinds, order, **model):
        data = {"train": str(trees(tmp_path / f"{name}.csv", kinds, 40, order)), "label": "kind"}
        settings = {"name": name, "rounds": 3, "model": {"name": "mlp", **model}, "data": data}
        return fleet.cli("start-round", fleet.job_file(settings), "--json", "--rounds", 3)

    first = json.loads(ok(submit("two", ["oak", "Elm"], ("height", "girth", "kind"))))["id"]
    second = submit("three", ["oak", "Elm", "ash"], ("kind", "girth", "height"), weights="job:two")
    assert "know 2 of the 3 classes" in second.stderr
    old, new = (
        potluck.load(fleet.export(job, round=number))
        for job, number in ((first, 3), (json.loads(ok(second))["id"], 0))
    )
    rows = [{"height": -1.0, "girth": 0.5}, {"height": -2.0, "girth": -1.0}]
    for before, after in zip(old.predict(rows), new.predict(rows), strict=True):
        odds = [one["probabilities"]["oak"] / one["probabilities"]["Elm"] for one in (before, after)]
        assert odds[0] == pytest.approx(odds[1], rel=1e-2)
    refused = submit("four", ["oak", "Elm"], ("height", "girth", "kind"), weights="job:two@best")
    samples.one_error(refused, "[model] weights", "has been evaluated")


@pytest.mark.slow
def test_delete_frees_the_disk_on_both_sides_and_keeps_credit_and_what_is_shared(fleet):
    fleet.finish(kept := fleet.submit(samples.job(1, seed=7)))
    fleet.finish(gone := fleet.submit(samples.job(2, seed=7, train={"lr": 0.01})))
    fleet.finish(alone := fleet.submit(samples.job(1, seed=8)))
    listed = {job["id"]: job["disk_bytes"] for job in json.loads(ok(fleet.cli("jobs", "--json")))}
    credit, export, before = (
        fleet.devices()["agent"]["samples"],
        fleet.export(kept).read_bytes(),
        cached(fleet),
    )
    samples.one_error(fleet.cli("delete", gone), "--yes")
    samples.one_error(fleet.cli("delete", gone, "no-such-job", "--yes"), "no job")

    freed = [
        job["freed_bytes"] for job in json.loads(ok(fleet.cli("delete", gone, alone, "--yes", "--json")))
    ]
    assert 0 < freed[0] < listed[gone] / 2 < freed[1] <= listed[alone]
    samples.one_error(fleet.cli("status", gone), "no job")
    assert fleet.devices()["agent"]["samples"] == credit and fleet.export(kept).read_bytes() == export
    until(lambda: not {f"{gone[:16]}-0", f"{alone[:16]}-0"} & cached(fleet))
    assert len(before - cached(fleet)) > 10
    fleet.client.post(f"jobs/{kept}/resume", rounds=1)
    assert fleet.finish(kept)["rounds"][-1]["bytes_data"] == 0  # its shards are still on the device


def sweep_file(fleet, name, rounds):
    rates = {"train.lr": [1e-7, 0.05, 1e-6, 1e-3]}
    return fleet.job_file({**samples.job(rounds), "name": name, "sweep": rates})


@pytest.mark.slow
def test_a_sweep_outlasts_its_terminal_and_a_kill_and_stops_the_worse_half(fleet):
    options = "--halve-after", 1, "--max-parallel", 1, "--home", fleet.home
    terminal = fleet.start(*COORDINATOR, "sweep", sweep_file(fleet, "rates", 4), *options)
    terminal.expect("Submitted the sweep")
    until(lambda: fleet.client.get("sweeps/rates")["members"][1]["id"])
    assert terminal.stop(signal.SIGINT) == 130 and "The sweep goes on" in terminal.output
    restart(fleet)
    until(
        lambda: any(member["state"] == "finished" for member in fleet.client.get("sweeps/rates")["members"])
    )
    restart(fleet)
    results = json.loads(ok(fleet.cli("sweep", "rates", "--json")))
    assert [(job["train.lr"], job["rounds_done"]) for job in results[:2]] == [(0.05, 4), (1e-3, 2)]
    assert [job["rounds_done"] for job in results[2:]] == [1, 1] and "worse half" in results[1]["reason"]
    assert sum(job["name"].startswith("rates-") for job in fleet.client.get("jobs")) == 4


def test_a_sweep_that_is_cancelled_starts_no_more_jobs(fleet):
    ok(fleet.cli("sweep", sweep_file(fleet, "endless", 10_000), "--max-parallel", 1, "--no-wait"))
    until(lambda: fleet.client.get("sweeps/endless")["members"][0]["id"])
    assert "4 cancelled" in ok(fleet.cli("sweep", "--cancel"))
    with pytest.raises(PotluckError, match="has ended"):
        fleet.client.post("sweeps/endless/cancel")
    assert [job["state"] for job in fleet.client.get("jobs") if "endless" in job["name"]] == ["cancelled"]


@pytest.mark.slow
def test_a_replay_after_a_kill_uses_the_settings_of_each_round(fleet):
    strategy = {"name": "FedAdam", "args": {"eta": 0.01}}
    job = fleet.submit(samples.job(100_000, strategy=strategy, round={"every": 0.5}))
    until(lambda: fleet.brief_status(job)["rounds_done"])
    first = fleet.client.post(f"jobs/{job}/set", keys={"strategy.args.eta": 1e-4})["from_round"]
    until(lambda: fleet.brief_status(job)["rounds_done"] >= first)
    fleet.client.post(f"jobs/{job}/set", keys={"round.every": "1h"})
    until(lambda: "starts" in fleet.brief_status(job)["reason"])
    last = fleet.brief_status(job)["rounds_done"]
    expected = fleet.export(job, round=last).read_bytes()
    restart(fleet)
    assert fleet.export(job, round=last).read_bytes() == expected
    assert moved(fleet, job, first) < moved(fleet, job, first - 1) / 10
    fleet.client.post(f"jobs/{job}/cancel")


@pytest.mark.slow
def test_a_running_job_is_deleted_whole_through_a_kill_and_an_absent_device_hears_of_it(federation):
    """The kill comes once the registry has let go of the job, and before any blob is removed."""
    dying = """if True:
        import os, runpy
        from coordinator.registry.jobs import Jobs
        delete = Jobs.delete
        Jobs.delete = lambda *arguments: (delete(*arguments), os.kill(os.getpid(), 9))
        runpy.run_module("coordinator", run_name="__main__")"""
    agent = federation.serve(program=(COORDINATOR[0], "-c", dying)).join("agent")
    job = federation.submit(samples.job(100_000))
    until(lambda: federation.brief_status(job)["rounds_done"])
    agent.kill()
    assert federation.cli("delete", job, "--yes").returncode and federation.server.wait() == -signal.SIGKILL
    assert cached(federation)
    federation.serve().rejoin("agent")
    until(lambda: not (stored(federation) or cached(federation)))
    assert federation.client.get("jobs") == [] and federation.devices()["agent"]["updates_accepted"]


@pytest.mark.slow
def test_steering_works_on_postgresql_and_delete_empties_the_bucket(federation, postgres, s3):
    federation.serve("--database", postgres.new_database(), "--store", store := s3.new_store()).join("agent")
    file = federation.job_file({**samples.job(1), "sweep": {"seed": [1]}})
    job = json.loads(ok(federation.cli("sweep", file, "--json")))[0]["id"]
    ok(federation.cli("set", job, "rounds=2", "train.local_steps=2"))
    ok(federation.cli("start-round", job))
    assert [row["steps"] for row in federation.assignments(job, 2)] == [2]
    assert federation.client.get("jobs", disk=True)[0]["disk_bytes"] > 100_000
    assert json.loads(ok(federation.cli("delete", job, "--yes", "--json")))[0]["freed_bytes"] > 100_000
    assert not Bucket(store).digests()
