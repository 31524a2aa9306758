"""Flower apps on one real fleet of two agents."""

import json
import random
from pathlib import Path

import httpx
import numpy as np
import pytest
import torch

from benchmarks.rig.federation import COORDINATOR, Federation, run
from benchmarks.rig.process import until
from coordinator.cli.apps import read_job, save_files
from coordinator.cli.submitting import JobFile
from potluck.errors import PotluckError
from potluck.sandbox import kinds
from tests import samples
from tests.conftest import no_tracebacks
from tests.flower_apps import write

EXAMPLE = Path(__file__).parents[2] / "examples" / "flower-app"
CONSENT = "--allow-owner-code" if kinds.for_scripts() else "--allow-unsandboxed-code"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("flower")) as made:
        made.serve(CONSENT)
        made.agents = [
            made.join(f"agent-{n}", CONSENT, f'--node-config=data="{samples.local_data(made.folder, n, 2)}"')
            for n in range(2)
        ]
        made.await_online(2)
        yield made


def submit(fleet, folder, config=None, codec=None):
    return JobFile.of(*read_job(folder, config, codec), {}).submit(fleet.client)["id"]


def files_of(fleet, job, state="finished"):
    assert (status := fleet.finish(job))["state"] == state, (status["reason"], fleet.cli("logs", job).stdout)
    save_files(fleet.client, job, folder := fleet.folder / job[:8])
    return folder


MESSAGES = """
    import json, random
    random.seed(5)

    def shout(message, context, call_next):
        reply = call_next(message, context)
        reply.content["seen"]["mod"] = True
        return reply

    @client.query("census", mods=[shout])
    def census(message, context):
        calls = context.state.setdefault("own", MetricRecord({"calls": 0}))
        calls["calls"] += 1
        seen = {**context.node_config, **calls, "word": context.run_config["word"], "node": context.node_id}
        seen.update(data=os.path.exists(seen["data"]), group=message.metadata.group_id)
        seen.update(seeded=random.random(), unseeded=np.random.rand(), served=open("org/set/a.csv").read())
        return Message(RecordDict({"seen": ConfigRecord(seen)}), reply_to=message)

    @client.query("refuse")
    def refuse(message, context):
        return Message(Error(42, "not today"), reply_to=message)

    @client.query("trip")
    def trip(message, context):
        raise KeyError("Private Person")

    @client.query("dawdle")
    def dawdle(message, context):
        time.sleep(1000)

    @server.main()
    def main(grid, context):
        def ask(kind, nodes, timeout=None, **more):
            sent = [Message(RecordDict(), node, f"query.{kind}", **more) for node in nodes]
            got = grid.send_and_receive(sent, timeout=timeout)
            assert [r.metadata.src_node_id for r in got] == nodes[: len(got)]
            return [(r.error.code, r.error.reason) if r.has_error() else {**r.content["seen"]} for r in got]

        nodes = list(grid.get_node_ids())
        found = {"nodes": nodes, "first": ask("census", nodes, group_id="g")}
        found.update({kind: ask(kind, nodes[:1]) for kind in ("refuse", "trip", "unknown")})
        found["stranger"] = ask("census", [12345])
        found["expired"] = ask("dawdle", nodes[1:], ttl=0.5)
        names, replies = grid.push_messages([Message(RecordDict(), n, "query.census") for n in nodes]), []
        while len(replies) < 2:
            replies += grid.pull_messages(names)
            time.sleep(0.05)
        found["calls"] = [reply.content["seen"]["calls"] for reply in replies]
        found["seeded"], found["served"] = replies[0].content["seen"]["seeded"], open("org/set/a.csv").read()
        found["late"] = ask("dawdle", nodes[1:], timeout=0.2)
        os.mkdir("out")
        with open("out/found.json", "w") as file:
            json.dump(found, file)
        os.symlink("/etc/passwd", "link")
        print("all done")
"""


@pytest.mark.slow
def test_messages_state_mods_and_errors_are_as_under_flower(fleet, tmp_path):
    (tmp_path / "data" / "org" / "set").mkdir(parents=True)
    (tmp_path / "data" / "org" / "set" / "a.csv").write_text("1,2")
    options = "--run-config", 'word="b c"', "--data", tmp_path / "data", "--wait"
    done = fleet.cli("submit", write(tmp_path, MESSAGES, word="a"), *options)
    assert done.returncode == 0 and "--codec none" in done.stdout, done.stderr + fleet.cli("logs").stdout
    fleet.cli("export", "-o", tmp_path / "files").check_returncode()
    assert [path.name for path in (tmp_path / "files").rglob("*")] == ["out", "found.json"]
    found = json.loads((saved := tmp_path / "files" / "out" / "found.json").read_text())
    shared = {"num-partitions": 2, "data": True, "calls": 1, "word": "b c", "group": "g", "mod": True}
    shared.update(seeded=random.Random(5).random(), served="1,2")
    assert (found["seeded"], found["served"]) == (shared["seeded"], "1,2")
    assert len({seen.pop("unseeded") for seen in found["first"]} - {np.random.RandomState(0).rand()}) == 2
    assert found["first"] == [
        {**shared, "partition-id": n, "node": id_} for n, id_ in enumerate(found["nodes"])
    ]
    assert found["refuse"] == [[42, "not today"]]
    assert found["trip"] == [[2, "the ClientApp raised KeyError at app.py:31"]]
    assert [found[kind][0][0] for kind in ("unknown", "stranger", "expired")] == [2, 5, 3]
    assert found["calls"] == [2, 2], "the state outlasts an app that was ended for its dawdling"
    assert found["late"] == []
    assert "all done" in fleet.cli("logs").stdout
    assert "Private Person" in fleet.agent_cli("agent-0", "logs").stdout
    saved.write_text("mine")
    with pytest.raises(PotluckError, match="already has another"):
        save_files(fleet.client, "small-app", tmp_path / "files")
    no_tracebacks(fleet)


LEGACY = """
    from flwr.client import NumPyClient
    from flwr.common import ndarrays_to_parameters
    from flwr.server import ServerAppComponents, ServerConfig
    from flwr.server.strategy import FedAvg

    class Node(NumPyClient):
        def __init__(self, context):
            self.place = context.node_config["partition-id"]
            self.count = context.state.setdefault("own", MetricRecord({"fits": 0}))

        def fit(self, arrays, config):
            self.count["fits"] += 1
            assert self.count["fits"] == config["round"]
            while config["round"] == 3 and not os.path.exists("go"):
                open("held", "w").close()
                time.sleep(0.02)
            return [arrays[0] * np.float32(0.9) + np.float32(0.01 * (1 + self.place))], 1 + self.place, {}

        def evaluate(self, arrays, config):
            return float(arrays[0].mean()), 5, {"accuracy": 0.5 * self.place}

    def serve(context):
        generator = np.random.default_rng(0 if context.run_config["seeded"] else None)
        start = generator.random((100, 100), np.float32)
        strategy = FedAvg(
            initial_parameters=ndarrays_to_parameters([start]),
            on_fit_config_fn=lambda number: {"round": number},
            evaluate_fn=lambda number, arrays, _: np.save(f"round-{number}", arrays[0]),
        )
        return ServerAppComponents(strategy=strategy, config=ServerConfig(num_rounds=4))

    client, server = ClientApp(lambda context: Node(context).to_client()), ServerApp(server_fn=serve)
"""


def held_in_round_3(fleet, job):
    pattern = f"agent-*/cache/running/{job[:16]}-0/scratch/code/held"
    until(lambda: len(list(fleet.folder.glob(pattern))) == 2 or fleet.brief_status(job)["state"] == "failed")
    return [path.with_name("go") for path in fleet.folder.glob(pattern)]


def restart(fleet):
    fleet.server.kill()
    fleet.serve(CONSENT)


@pytest.mark.slow
def test_a_legacy_app_goes_on_after_a_kill_and_no_device_trains_a_round_twice(fleet, tmp_path):
    gates = held_in_round_3(fleet, job := submit(fleet, write(tmp_path, LEGACY, seeded=True), codec="none"))
    assert f'potluck_job_round{{job_id="{job[:8]}"}} 2' in httpx.get(f"{fleet.client.url}/metrics").text
    restart(fleet)
    for gate in gates:
        gate.touch()
    ended = np.load(files_of(fleet, job) / "round-4.npy")
    expected = np.random.default_rng(0).random((100, 100), np.float32)
    for _ in range(4):
        expected = expected * 0.9 + (0.01 + 2 * 0.02) / 3
    assert np.abs(ended - expected).max() < 1e-6
    rounds = fleet.status(job)["rounds"]
    assert [(r["devices"], r["samples"], r["test_accuracy"]) for r in rounds] == [(2, 3, 0.25)] * 4
    assert rounds[-1]["test_loss"] == pytest.approx(expected.mean()) and rounds[-1]["train_loss"] is None


@pytest.mark.slow
def test_a_compressed_app_ends_on_the_same_bits_after_a_kill_and_a_pause(fleet, tmp_path):
    folder, ends = write(tmp_path, LEGACY, seeded=True), []
    for disturbed in (False, True):
        gates = held_in_round_3(fleet, job := submit(fleet, folder))
        if disturbed:
            fleet.cli("pause", job).check_returncode()
            restart(fleet)
        for gate in gates:
            gate.touch()
        if disturbed:
            until(lambda job=job: [a["outcome"] for a in fleet.assignments(job, 3)] == ["accepted"] * 2)
            fleet.cli("resume", job).check_returncode()
        ends.append((files_of(fleet, job) / "round-4.npy").read_bytes())
    assert ends[0] == ends[1]
    last = fleet.status(job)["rounds"][-1]
    assert last["bytes_uncompressed"] > 5 * (last["bytes_up"] + last["bytes_down"])


@pytest.mark.slow
def test_an_app_that_does_not_repeat_itself_is_told_so_and_keeps_its_files(fleet, tmp_path):
    held_in_round_3(fleet, job := submit(fleet, write(tmp_path, LEGACY, seeded=False)))
    restart(fleet)
    assert "does not repeat itself" in fleet.finish(job)["reason"]
    assert (files_of(fleet, job, "failed") / "round-2.npy").exists()
    samples.one_error(fleet.cli("resume", job), "messages under way")
    assert "is cancelled" in fleet.cli("cancel", job).stdout


@pytest.mark.slow
def test_a_cancelled_app_leaves_its_files_so_far(fleet, tmp_path):
    fleet.await_online(2)
    held_in_round_3(fleet, job := submit(fleet, write(tmp_path, LEGACY, seeded=True)))
    fleet.cli("cancel", job).check_returncode()
    assert len(list(files_of(fleet, job, "cancelled").iterdir())) == 3


@pytest.mark.slow
@pytest.mark.skipif(not kinds.for_scripts(), reason="needs a sandbox for scripts")
def test_an_app_that_downloads_its_data_is_given_both_ways_out(fleet, tmp_path):
    body = """
        import urllib.request
        from flwr.serverapp.strategy import FedAvg

        @client.train()
        def train(message, context):
            urllib.request.urlopen(context.run_config["url"])

        @server.main()
        def main(grid, context):
            FedAvg().start(grid, ArrayRecord([np.zeros(1)]), 100)
    """
    status = fleet.finish(submit(fleet, write(tmp_path, body, url=f"{fleet.client.url}/healthz")))
    assert (
        status["state"] == "failed" and "--data" in status["reason"] and "network = true" in status["reason"]
    )


@pytest.mark.slow
def test_a_coordinator_runs_no_app_without_its_owners_consent(federation, tmp_path):
    with pytest.raises(PotluckError, match="--allow-owner-code"):
        submit(federation.serve(), write(tmp_path, ""))


@pytest.mark.slow
def test_the_example_runs_in_the_demo(tmp_path):
    nodes = [f'--node-config=data="{samples.local_data(tmp_path, part, 2)}"' for part in range(2)]
    done = run(*COORDINATOR, "demo", EXAMPLE, "--agents", 2, *nodes, "-o", tmp_path / "out")
    assert done.returncode == 0, done.stdout + done.stderr
    assert float(done.stdout.split("%")[-2].split()[-1]) > 70
    assert len(torch.load(tmp_path / "out" / "model.pt", weights_only=True)) == 6
