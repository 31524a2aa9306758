"""Jobs with noise on one real fleet of three."""

import json
import shutil
import sys

import dp_accounting as dp
import numpy as np
import pytest

from benchmarks.rig.federation import Federation
from benchmarks.rig.process import until
from protos.v1 import device_pb2 as pb
from tests import samples
from tests.conftest import no_tracebacks
from tests.eavesdropping import messages_in
from tests.jobs import table

pytestmark = pytest.mark.slow
ALL = samples.everyone(3)


def rows(path, seed):
    pay = np.random.default_rng(seed).normal(50_000, 9000, 600)
    table(path, pay=pay, town=["Ely", "Rye"] * 300, label=np.where(pay > 50_000, "yes", "no"))
    return path


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("budgets")) as made:
        made.heard, made.agents = made.folder / "heard", []
        made.serve(program=(sys.executable, "-m", "tests.eavesdropping", made.heard))
        for n in range(3):
            offers = {
                "clothes": samples.local_data(made.folder, n, 3),
                "pay": rows(made.folder / f"{n}.csv", n),
            }
            offers["few"] = samples.local_data(made.folder, n, 30)
            options = [f"--data={name}={path}" for name, path in offers.items()]
            made.agents.append(made.join(f"agent-{n}", *options, *["--max-epsilon=20"] * (n == 0)))
        made.await_online(3)
        yield made
    no_tracebacks(made)


@pytest.mark.parametrize("secure", [False, True])
def test_dp_sgd_learns_and_spends_its_epsilon(fleet, secure):
    privacy = {"level": "sample", "epsilon": 8, "secure_aggregation": secure}
    settings = samples.job(3, "clothes", privacy=privacy, round=ALL, train={"local_epochs": 3})
    status = fleet.finish(fleet.submit(settings))
    assert status["rounds_done"] == 3 and 7.8 < status["epsilon"] <= 8
    assert status["rounds"][-1]["test_accuracy"] > 0.4
    assert {round_["train_loss"] for round_ in status["rounds"]} == {status["train_loss"]} == {None}


def test_a_table_is_fitted_to_its_test_set_and_devices_tell_nothing_unpaid(fleet):
    start, data = (
        fleet.heard.stat().st_size,
        {"local": "pay", "test": str(rows(fleet.folder / "test.csv", 9))},
    )
    settings = samples.job(4, data=data, privacy={"level": "sample", "noise_multiplier": 2}, round=ALL)
    done = fleet.cli("submit", fleet.job_file(settings), "--wait", "--json")
    status = json.loads(done.stdout)
    assert "4 rounds spend an epsilon of" in done.stderr and status["rounds"][-1]["test_accuracy"] > 0.7
    step = dp.PoissonSampledDpEvent(1 / 3, dp.GaussianDpEvent(2))
    assert status["epsilon"] == pytest.approx(
        dp.pld.PLDAccountant().compose(step, 12).get_epsilon(1e-5), 1e-3
    )
    heard = list(messages_in(fleet.heard.read_bytes()[start:]))
    reports = [m.header.report for m in heard if isinstance(m, pb.UploadRequest) and m.HasField("header")]
    assert len(reports) == 12 and not any(r.train_loss or r.HasField("holdout") for r in reports)
    talk = [m for m in heard if isinstance(m, pb.ConnectRequest)]
    assert not any(m.HasField("description") or m.heartbeat.losses for m in talk)


@pytest.mark.parametrize("privacy", [{}, {"secure_aggregation": True}, {"level": "sample"}], ids=str)
def test_more_rounds_do_not_get_past_the_jobs_epsilon(fleet, privacy):
    job = fleet.submit(samples.job(2, "few", privacy={"epsilon": 2, **privacy}, round=ALL))
    before = fleet.finish(job)
    assert before["rounds_done"] == 2 and 1.9 < before["epsilon"] <= 2
    fleet.client.post(f"jobs/{job}/resume", total_rounds=4)
    after = fleet.finish(job)
    assert (after["state"], after["code"], after["rounds_done"]) == ("finished", "budget_spent", 2)
    assert after["epsilon"] == before["epsilon"] and "Epsilon: " in fleet.cli("status", job).stdout


def test_batchnorm_is_refused_at_submit_with_the_fix(fleet):
    settings = samples.job(1, "few", model={"name": "cnn"}, privacy={"level": "sample", "epsilon": 1})
    samples.one_error(fleet.cli("submit", fleet.job_file(settings)), "BatchNorm", "lenet")


def test_a_volunteer_leaves_before_her_limit_across_a_restart_and_a_new_name(fleet):
    def spent():
        return fleet.agent_status("agent-0")["epsilon"]["mine"]

    own, privacy = samples.local_data(fleet.folder, 7, 30), {"level": "sample", "noise_multiplier": 4}
    limit = dp.get_epsilon_gaussian(4 / 3.5**0.5, 1e-5)  # so few samples make one batch
    assert not fleet.agent_cli("agent-0", "set", f"--data=mine={own}", f"--max-epsilon={limit}").returncode
    assert fleet.finish(fleet.submit(samples.job(2, "mine", privacy=privacy)))["rounds_done"] == 2

    fleet.agents[0].popen.kill()
    fleet.agents[0].wait()
    shutil.rmtree(fleet.folder / "agent-0" / "cache")
    moved = own.rename(fleet.folder / "moved.npz")
    assert not fleet.agent_cli("agent-0", "offer", f"mine={moved}", f"again={moved}").returncode
    fleet.rejoin("agent-0")
    status = fleet.finish(fleet.submit(samples.job(5, "again", privacy=privacy)))
    assert (status["code"], status["rounds_done"]) == ("budget_spent", 1)
    assert spent() == pytest.approx(dp.get_epsilon_gaussian(4 / 3**0.5, 1e-5))

    plain = fleet.submit(samples.job(1, "again"))
    until(lambda: "--max-epsilon requires" in fleet.status(plain)["reason"])
    fleet.client.post(f"jobs/{plain}/cancel")
