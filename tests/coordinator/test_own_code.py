"""Scripts on one real fleet, whose first two agents have agreed to run them."""

import contextlib
import importlib.util
import json
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file

import potluck
from benchmarks.rig.federation import Federation
from benchmarks.rig.process import until
from benchmarks.rig.puppet import Puppet
from coordinator.driver.assignment_messages import seed_for
from potluck.errors import PotluckError
from potluck.own_code.consent import sandbox_for
from potluck.sandbox import kinds
from protos.v1.worker_pb2 import Trust
from tests import samples
from tests.conftest import no_tracebacks
from tests.own_code import job_file, write

EXAMPLES = Path(__file__).parents[2] / "examples"
CONSENT = "--allow-owner-code" if kinds.for_scripts() else "--allow-unsandboxed-code"
BOTH = samples.everyone(2)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("own-code")) as made:
        made.serve()
        made.parts = [samples.local_data(made.folder, part, parts) for part, parts in ((0, 8), (1, 16))]
        made.agents = []
        for number, part in enumerate(made.parts):
            (note := made.folder / f"note-{number}.weird").write_text(f"Private Person {number + 1}")
            made.agents.append(
                made.join(f"agent-{number}", CONSENT, f"--data=clothes={part}", f"--data=note={note}")
            )
        yield made
    no_tracebacks(made)


def scripts_of(agent):
    found = []
    for process in psutil.Process(agent.popen.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] * any("own_code.inside" in word for word in process.cmdline())
    return found


def test_a_plain_loop_ends_where_a_hand_written_fedavg_of_it_does(fleet):
    script = EXAMPLES / "own-loop" / "train.py"
    settings = {"rounds": 3, "code": {"run": str(script)}, "data": {"local": "clothes"}, "round": BOTH}
    status = fleet.finish(
        job := fleet.submit({**settings, "name": "twins", "compression": {"codec": "none"}})
    )
    assert (status["state"], [round_["devices"] for round_ in status["rounds"]]) == ("finished", [2] * 3)

    (plain := importlib.util.spec_from_file_location("twins", script)).loader.exec_module(
        own := importlib.util.module_from_spec(plain)
    )
    torch.manual_seed(0)
    weights, models, parts = (
        own.Twins().state_dict(),
        [own.Twins(), own.Twins()],
        [*map(own.Pairs, fleet.parts)],
    )
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9) for model in models]
    for number in (1, 2, 3):
        for place, model in enumerate(models):
            model.load_state_dict(weights)
            torch.manual_seed(seed_for(0, number, f"agent-{place}", 0))
            own.train_one_epoch(model, parts[place], optimizers[place])
        shares = [len(part) / sum(map(len, parts)) for part in parts]
        weights = {
            n: sum(s * m.state_dict()[n] for s, m in zip(shares, models, strict=True)) for n in weights
        }
    torch.testing.assert_close(load_file(exported := fleet.export(job)), weights, rtol=0, atol=1e-5)
    with pytest.raises(PotluckError, match="load_state_dict"):
        potluck.load(exported)

    shown = json.loads(fleet.agent_cli("agent-0", "code", "twins", "--json").stdout)
    assert [shown["sha256"]] == status["sources"]["code"] and "train.py" in [
        f["name"] for f in shown["files"]
    ]
    until(lambda: not any(map(scripts_of, fleet.agents)))
    assert not any(fleet.folder.glob("agent-*/cache/running/*"))


def test_a_script_that_raises_fails_its_job_and_its_text_stays_on_the_device(fleet, tmp_path):
    script = write(tmp_path, "int(potluck.data_path('note').read_text())")
    with Puppet(fleet.address, "unwilling", fleet.invite()):
        job = fleet.submit({"name": "raises", "code": {"run": str(script)}, "data": {"local": "note"}})
        assert until(lambda: [n for n in fleet.status(job)["left_out"] if "--allow-owner-code" in n])
        status = fleet.finish(job)
    assert (status["state"], status["code"]) == ("failed", "script_failed")
    assert status["reason"].startswith("the script raised ValueError at train.py:3.")
    assert "Private Person 1" in fleet.agent_cli("agent-0", "logs").stdout
    stored = b"".join(path.read_bytes() for path in fleet.home.glob("registry.db*"))
    assert b"Private" not in stored and "Private" not in fleet.server.output


def test_an_agent_holds_to_its_volunteers_consent_whatever_it_is_sent(tmp_path):
    plain, networked = (job_file(write(tmp_path, ""), code={"network": on}).spec.code for on in (False, True))
    for code, trust, flag in ((plain, Trust(), "owner"), (networked, Trust(owner_code=True), "unsandboxed")):
        with pytest.raises(PotluckError, match=f"--allow-{flag}-code"):
            sandbox_for(code, trust)


COUNTING = """
model.own = torch.nn.Parameter(torch.zeros(()))
for round in potluck.rounds(model, local=["own"]):
    round.score(samples=1, own=model.own, error=(model.bias - 2).abs().mean())
    while round.number == round.config.get("wait") and not round.should_stop:
        time.sleep(0.01)
    model.own.data += 1
    model.bias.data += 1
    round.report(samples=len(round.indices(100)), train_loss=1)
"""


@pytest.mark.slow
def test_scores_local_tensors_and_starting_weights_outlast_every_kill(fleet, tmp_path):
    save_file({"weight": torch.ones(2, 4), "bias": torch.zeros(2)}, first := tmp_path / "first.safetensors")
    (served := tmp_path / "served").mkdir()
    (served / "anything.bin").write_text("x")
    settings = {
        "name": "counting",
        "rounds": 4,
        "code": {
            "run": str(
                write(tmp_path, COUNTING + "    assert (potluck.data_path('') / 'anything.bin').exists()")
            )
        },
        "model": {"weights": str(first)},
        "data": {"train": str(served)},
        "round": BOTH,
    }
    job = fleet.submit(settings, rounds=1)
    for victim in ("nothing", "the agent", "the coordinator"):
        assert fleet.finish(job)["state"] == "paused"
        if victim == "the agent":
            fleet.agents[0].kill()
            fleet.agents[0] = fleet.rejoin("agent-0")
        number = fleet.client.post(f"jobs/{job}/resume", rounds=1)["rounds_done"] + 1
        if victim == "the coordinator":
            until(lambda number=number: any(not row["ended_at"] for row in fleet.assignments(job, number)))
            fleet.server.kill()
            fleet.serve()
    status = fleet.finish(job)
    assert [round_["metrics"] for round_ in status["rounds"]] == [
        pytest.approx({"own": n, "error": abs(n - 2)}, abs=1e-4) for n in (1, 2, 3, 4)
    ]
    assert (status["best_round"], [round_["samples"] for round_ in status["rounds"]]) == (2, [100] * 4)
    expected = {"weight": torch.ones(2, 4), "bias": torch.full((2,), 2.0)}
    torch.testing.assert_close(load_file(fleet.export(job, best=True)), expected)


@pytest.mark.slow
def test_a_killed_script_costs_its_part_of_one_round_and_a_slow_one_is_told_to_stop(fleet, tmp_path):
    code = {"run": str(write(tmp_path, COUNTING)), "config": {"wait": 2}}
    job = fleet.submit({"name": "killed", "rounds": 3, "code": code, "round": {**BOTH, "deadline": 20}})
    until(lambda: "round 2: training" in fleet.agent_status("agent-0")["reason"])
    scripts_of(fleet.agents[0])[-1].kill()
    status = fleet.finish(job)
    assert (status["state"], [round_["devices"] for round_ in status["rounds"]]) == ("finished", [2, 1, 2])
    assert "the script was killed" in str(fleet.assignments(job, 2))


@pytest.mark.slow
def test_a_first_model_that_is_no_model_is_refused_and_another_device_is_asked(fleet, tmp_path):
    hello = {"features": ["owner-code", "owner-code-sandbox"]}
    with Puppet(fleet.address, "a-first", fleet.invite(), **hello) as puppet:
        puppet.next("welcome")
        job = fleet.submit({"name": "first", "rounds": 1, "code": {"run": str(write(tmp_path, COUNTING))}})
        puppet.upload(puppet.next("assignment"), b"no model")
        assert puppet.next("outcome").outcome == "declined"
    assert fleet.finish(job)["state"] == "finished"


@pytest.mark.slow
def test_check_runs_a_round_here_and_queues_nothing(fleet, tmp_path):
    jobs, file = fleet.client.get("jobs"), EXAMPLES / "own-gan" / "job.toml"
    samples.one_error(fleet.cli("submit", file, "--check"), "--data PATH")
    done = fleet.cli("submit", file, "--check", "--data", fleet.parts[1])
    assert all(words in done.stdout for words in ("train.py", "An update takes", "can run")), done.stderr
    broken = fleet.job_file({"code": {"run": str(write(tmp_path, "{}['age']"))}})
    failed = fleet.cli("submit", broken, "--check")
    assert "KeyError: 'age'" in failed.stderr and "raised KeyError at train.py:3" in failed.stderr
    assert failed.returncode == 1 and fleet.client.get("jobs") == jobs


@pytest.mark.slow
def test_a_script_takes_a_new_config_and_another_job_goes_on_from_it(fleet, tmp_path):
    (script := tmp_path / "adding.py").write_text(
        "import potluck, torch\n"
        "model = torch.nn.Linear(2, 1)\n"
        "model.bias.data.zero_()\n"
        "for round in potluck.rounds(model):\n"
        "    model.bias.data += round.config['step']\n"
        "    round.report(samples=10, train_loss=1.0)\n"
    )
    code = {"run": str(script), "config": {"step": 0.25}}
    settings = {"name": "adding", "rounds": 2, "code": code, "data": {"local": "clothes"}, "round": BOTH}
    fleet.finish(job := fleet.submit(settings, rounds=1))
    fleet.cli("set", job, "code.config.step=0.5", "compression.codec=none").check_returncode()
    fleet.client.post(f"jobs/{job}/resume")
    fleet.finish(job)
    assert float(load_file(fleet.export(job))["bias"]) == pytest.approx(0.75, abs=0.01)
    fleet.finish(
        job := fleet.submit({**settings, "name": "on", "rounds": 1, "model": {"weights": "job:adding"}})
    )
    assert float(load_file(fleet.export(job))["bias"]) == pytest.approx(1.0, abs=0.01)
