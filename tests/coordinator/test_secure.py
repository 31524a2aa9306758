"""Secure jobs on one real fleet of four, whose coordinator notes all that it is sent."""

import contextlib
import json
import signal
import sqlite3
import struct
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import potluck
from benchmarks.rig.federation import Federation
from benchmarks.rig.process import until
from potluck.errors import PotluckError
from potluck.sandbox import kinds
from protos.v1 import device_pb2 as pb
from tests import samples
from tests.conftest import no_tracebacks
from tests.eavesdropping import messages_in
from tests.jobs import table
from tests.own_code import write

pytestmark = pytest.mark.slow
CONSENT = "--allow-owner-code" if kinds.for_scripts() else "--allow-unsandboxed-code"
SECURE = {"privacy": {"secure_aggregation": True}, "round": samples.everyone(4)}
THREE = {**SECURE, "round": samples.everyone(3)}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("secure")) as made:
        made.heard, made.order, made.agents = made.folder / "heard", made.folder / "order", []
        made.serve(program=(sys.executable, "-m", "tests.cheating", made.order, made.heard))
        for n in range(4):
            pay = 7_654_321 * (n + 1) + np.arange(rows := 200 + 50 * n)
            table(
                made.folder / f"{n}.csv", pay=pay, odd=np.arange(rows) % 2, label=["no", "yes"] * (rows // 2)
            )
            (made.folder / f"{n}.number").write_text(str(n + 1))
            offers = {"clothes": samples.local_data(made.folder, n, 4), "pay": made.folder / f"{n}.csv"}
            offers["number"] = made.folder / f"{n}.number"
            options = [f"--data={name}={path}" for name, path in offers.items()]
            program = sys.executable, "-m", "tests.dropping", f"{made.order}-{n}"
            made.agents.append(
                made.join(f"agent-{n}", CONSENT, "--require-secure-aggregation", *options, program=program)
            )
        made.await_online(4)
        yield made
    no_tracebacks(made)


@contextlib.contextmanager
def listening(fleet):
    start, heard = fleet.heard.stat().st_size, []
    yield heard
    heard += messages_in(fleet.heard.read_bytes()[start:])


def masked_values(heard):
    return [m.chunk for m in heard if isinstance(m, pb.AnswerSumRequest) and m.step == "envelopes"]


def outcomes(fleet, job, number):
    return sorted(assignment["outcome"] for assignment in fleet.assignments(job, number))


def finished(fleet, settings):
    status = fleet.finish(fleet.submit(settings))
    assert status["state"] == "finished", status["reason"]
    return status


def script(folder, scale):
    """Device n moves every weight by n * scale, and has 1,111 * n samples."""
    body = f"""
        n = int(open(potluck.data_path("x")).read())
        for round in potluck.rounds(model):
            round.score(samples=n, accuracy=n / 10)
            with torch.no_grad():
                for tensor in model.parameters():
                    tensor += n * {scale}
            round.report(samples=1111 * n, train_loss=1234.5 * n)
    """
    head = "import torch, potluck\nmodel = torch.nn.Linear(200, 100)\n"
    return {"code": {"run": str(write(folder, body, head))}, "data": {"local": "number"}}


def test_a_scripts_update_is_the_weighted_mean_and_no_devices_values_can_be_read(fleet, tmp_path):
    with listening(fleet) as heard:
        status = finished(
            fleet, {"rounds": 2, **script(tmp_path, 0.01), **SECURE, "compression": {"codec": "none"}}
        )
    job, (first, last) = status["id"], (load_file(fleet.export(status["id"], round=n)) for n in (0, 2))
    for name in first:  # (1 + 4 + 9 + 16) / 10 in each round
        torch.testing.assert_close(last[name], first[name] + 2 * 3 * 0.01)
    for round_ in status["rounds"]:
        assert (round_["devices"], round_["scored_devices"], round_["scored_samples"]) == (4, 4, 10)
        assert (round_["train_loss"], round_["test_accuracy"]) == pytest.approx((3 * 1234.5, 0.3))

    updates = [values for values in masked_values(heard) if len(values) > 50_000]
    assert len(updates) == 8
    for values in updates:  # with no mask, each would be one number over and over
        counts = np.bincount(np.frombuffer(values, np.uint8), minlength=256)
        assert 120 < ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 460
    headers = [m.header for m in heard if isinstance(m, pb.UploadRequest) and m.HasField("header")]
    told = {field.name for header in headers for field, _ in header.report.ListFields()}
    assert told <= {"model_hash", "download_seconds", "train_seconds"}
    assert sum(header.update.size > 500 for header in headers) == 1  # the first model, before any training
    assert not any(m.heartbeat.losses for m in heard if isinstance(m, pb.ConnectRequest))

    with contextlib.closing(sqlite3.connect(fleet.home / "registry.db")) as registry:
        columns = (
            "samples, trained, steps, train_loss, norm, holdout_samples, holdout_accuracy, holdout_metrics"
        )
        rows = registry.execute(f"select {columns} from assignments where job_id = ?", [job]).fetchall()
    assert len(rows) == 13 and {value for row in rows for value in row} <= {0, None, "null"}
    stored = b"".join(path.read_bytes() for path in fleet.home.rglob("*") if path.is_file())
    assert not any(values[1000:1032] in stored for values in updates)
    assert not any(struct.pack("<f", 0.01 * n) * 8 in stored for n in (1, 2, 4))
    assert all(
        not offer["samples"] for device in fleet.devices().values() for offer in device["data"].values()
    )


def test_a_table_is_fitted_and_scored_from_masked_sums(fleet):
    settings = {"rounds": 6, "model": {"name": "mlp"}, "data": {"local": "pay"}, "evaluate": {"holdout": 0.2}}
    with listening(fleet) as heard:
        status = finished(
            fleet, {**settings, **SECURE, "strategy": {"name": "FedAvgM", "args": {"server_momentum": 0.3}}}
        )
    described = [
        m.description.survey for m in heard if isinstance(m, pb.ConnectRequest) and m.description.survey
    ]
    assert len(described) == 4 and not any(
        "mean" in survey or "count" in survey.replace("counts", "") for survey in described
    )
    last = status["rounds"][-1]
    assert (last["test_accuracy"], last["metrics"]["auc"], last["scored_devices"]) == (1, 1, 4)
    assert np.sum(last["details"]["confusion"]) == last["scored_samples"]
    model = potluck.load(path := fleet.export(status["id"]))
    assert [one["label"] for one in model.predict([{"pay": 2e7, "odd": n} for n in (0, 1)])] == ["no", "yes"]
    about = json.loads(
        json.loads((raw := path.read_bytes())[8 : 8 + struct.unpack("<Q", raw[:8])[0]])["__metadata__"][
            "potluck"
        ]
    )
    mean = np.concatenate([7_654_321 * (n + 1) + np.arange(200 + 50 * n) for n in range(4)]).mean()
    assert about["recipe"]["inputs"]["features"][0]["mean"] == pytest.approx([mean], rel=1e-7)


def test_a_job_in_which_too_few_hold_data_out_says_why_it_has_no_score(fleet):
    settings = {
        "rounds": 1,
        "model": {"name": "mlp"},
        "data": {"local": "pay"},
        "evaluate": {"holdout": 1e-6},
    }
    status = finished(fleet, {**settings, **SECURE})
    assert status["best_round"] is None and "takes 3 devices that have held-out data" in status["notices"][-1]


def test_a_volunteer_who_requires_it_gives_a_plain_job_nothing(fleet):
    for settings in (samples.job(1, "clothes"), {"model": {"name": "mlp"}, "data": {"local": "pay"}}):
        with listening(fleet) as heard:
            job = fleet.submit(settings)
            until(lambda job=job: "4 of them unable" in fleet.status(job)["reason"])
        assert "requires [privacy] secure_aggregation" in fleet.status(job)["reason"]
        assert all(isinstance(m, (pb.ConnectRequest, pb.DownloadRequest)) for m in heard)
        assert not any(m.description.survey for m in heard if isinstance(m, pb.ConnectRequest))
        fleet.client.post(f"jobs/{job}/cancel")


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"round": {"min_devices": 2}}, "3 machines or more"),
        ({"strategy": {"name": "FedMedian"}}, "looks at each device's update"),
        ({"round": {"mode": "async"}}, "no late updates"),
        ({"compression": {"codec": "topk"}}, "topk"),
    ],
)
def test_what_needs_single_updates_is_refused(fleet, tables, cause):
    with pytest.raises(PotluckError, match=cause):
        fleet.submit(samples.job(1, "clothes", **{**SECURE, **tables}))


@pytest.mark.parametrize(
    ("step", "cause"),
    [("roster", "not the one that its device signed"), ("survivors", "both kinds of share")],
)
def test_agents_refuse_a_coordinator_that_changes_a_key_or_asks_for_both_shares(fleet, tmp_path, step, cause):
    fleet.order.write_text(step)
    with listening(fleet) as heard:
        status = finished(fleet, {"rounds": 1, **script(tmp_path, 0.01), **SECURE})
    until(lambda: any(cause in agent.output for agent in fleet.agents))
    answers = [m for m in heard if isinstance(m, pb.AnswerSumRequest) and m.step == step]
    cheated = [m for m in answers if m.sum == answers[0].sum]
    assert cheated and all(m.refused and not m.chunk for m in cheated)
    assert status["rounds"][-1]["devices"] == 4  # in a later sum, with new keys


def test_an_absurd_sum_is_not_committed(fleet, tmp_path):
    status = fleet.finish(fleet.submit({"rounds": 2, **script(tmp_path, 1000), **SECURE}))
    assert (status["state"], status["rounds_done"]) == ("failed", 0) and "absurd 3 times" in status["reason"]
    assert all(device["state"] == "online" for device in fleet.devices().values())


def test_rounds_go_on_through_drop_outs_and_a_coordinator_that_dies_with_the_masks_half_off(fleet):
    def drop(agent, step):
        fleet.order.with_name(f"order-{agent}").write_text(step)

    job = fleet.submit(samples.job(8, "clothes", **THREE), rounds=2)
    fleet.finish(job)
    drop(0, "envelopes")
    fleet.client.post(f"jobs/{job}/resume", rounds=1)
    assert fleet.finish(job)["rounds"][-1]["devices"] == 3
    assert outcomes(fleet, job, 3) == ["accepted"] * 3 + ["lost"]

    drop(1, "roster")  # which leaves two
    fleet.client.post(f"jobs/{job}/resume", rounds=1)
    until(lambda: "waiting for 1 more device" in fleet.status(job)["reason"])
    assert outcomes(fleet, job, 4) == ["cancelled"] * 3
    fleet.rejoin("agent-0"), fleet.rejoin("agent-1")
    fleet.finish(job), fleet.await_online(4)

    drop(2, "survivors")  # its values are in already
    fleet.client.post(f"jobs/{job}/resume", rounds=1)
    assert fleet.finish(job)["rounds"][-1]["devices"] == 4

    fleet.server.stop()
    (point := fleet.folder / "point").write_text(
        json.dumps(["potluck.secure.collector", "Collector.finish", "before", 1])
    )
    fleet.serve(program=(sys.executable, "-m", "tests.dying", point)).await_online(3)
    fleet.server.popen.send_signal(signal.SIGUSR1)
    fleet.server.expect("armed")
    fleet.client.post(f"jobs/{job}/resume")
    assert fleet.server.wait() == -signal.SIGKILL
    status = fleet.serve().finish(job)
    assert outcomes(fleet, job, 6) == ["accepted"] * 3 + ["cancelled"] * 3  # no update went into a second sum
    assert status["state"] == "finished" and status["rounds"][-1]["test_accuracy"] > 0.7
