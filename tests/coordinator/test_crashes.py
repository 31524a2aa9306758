"""The coordinator dies at each point around a commit, with real agents, and must end on the same bits."""

import contextlib
import json
import resource
import signal
import sys

import psutil
import pytest

from benchmarks.rig.federation import Federation
from benchmarks.rig.process import until
from potluck.transport.pinning import UnreachableError
from tests import samples
from tests.conftest import no_tracebacks

RECORDER = "coordinator.driver.recorder"
POINTS = {
    "assignments recorded, not sent": (RECORDER, "Recorder.assign", "after", 2),
    "update stored, not recorded": (RECORDER, "Recorder.keep", "before", 2),
    "update recorded, not acknowledged": (RECORDER, "Recorder.keep", "after", 3),
    "a whole state written, not recorded": ("coordinator.registry.rounds", "Rounds.add_blobs", "before", 1),
    "all blobs written, not committed": (RECORDER, "Recorder.commit", "before", 2),
    "committed, nobody told": (RECORDER, "Recorder.commit", "after", 2),
    "last round evaluated, not recorded": ("coordinator.registry.rounds", "Rounds.score", "before", 3),
}


def serve(federation):
    return federation.serve(program=[sys.executable, "-m", "tests.dying", federation.folder / "point"])


def settings():
    strategy = {"name": "FedAdam", "args": {"eta": 0.01}}
    return samples.job(3, "clothes", strategy=strategy, round=samples.everyone(2))


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("crashes")) as made:
        serve(made)
        for part in range(2):
            made.join(f"agent-{part}", "--data", f"clothes={samples.local_data(made.folder, part, 2)}")
        yield made
    no_tracebacks(made)


@pytest.fixture(scope="module")
def undisturbed(running):
    running.finish(job := running.submit(settings()))
    return running.export(job).read_bytes()


def check(running, job, undisturbed):
    status = running.finish(job)
    assert status["state"] == "finished"
    assert [(r["number"], r["devices"], r["test_accuracy"] is None) for r in status["rounds"]] == [
        (n, 2, False) for n in (1, 2, 3)
    ]
    # Nothing that was acknowledged, or even trained, had to be asked for again.
    assert [row["outcome"] for n in (1, 2, 3) for row in running.assignments(job, n)] == ["accepted"] * 6
    assert running.export(job).read_bytes() == undisturbed


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.slow
def test_a_kill_around_the_commit_changes_no_bit(running, undisturbed, point):
    (running.folder / "point").write_text(json.dumps(POINTS[point]))
    running.server.popen.send_signal(signal.SIGUSR1)
    running.server.expect("armed")
    with contextlib.suppress(UnreachableError):
        running.submit(settings())
    assert running.server.wait() == -signal.SIGKILL
    serve(running)
    check(running, running.client.get("jobs")[-1]["id"], undisturbed)


@pytest.mark.slow
def test_killing_the_aggregator_in_each_round_changes_no_bit(running, undisturbed):
    job = running.submit(settings(), rounds=1)
    for number in (1, 2):
        running.finish(job)
        running.client.post(f"jobs/{job}/resume", rounds=1)
        until(lambda number=number: running.assignments(job, number + 1))
        for child in psutil.Process(running.server.popen.pid).children():
            with contextlib.suppress(psutil.NoSuchProcess):
                if "coordinator.aggregation" in child.cmdline():
                    child.kill()
    check(running, job, undisturbed)


def test_a_full_disk_pauses_the_job_and_loses_nothing(running, undisturbed):
    job = running.submit(settings(), rounds=1)
    running.finish(job)
    server, unlimited = psutil.Process(running.server.popen.pid), resource.RLIM_INFINITY
    agents = [psutil.Process(p.popen.pid) for p in running.processes if "join" in p.popen.args]
    for agent in agents:
        agent.suspend()
    running.client.post(f"jobs/{job}/resume")
    server.rlimit(resource.RLIMIT_FSIZE, (1000, unlimited))  # no file can grow, as on a full disk
    for agent in agents:
        agent.resume()
    status = until(lambda: (s := running.status(job))["state"] == "paused" and s)
    assert "cannot write to its disk" in status["reason"] and len(status["rounds"]) == 1
    server.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    check(running, job, undisturbed)


@pytest.mark.slow
def test_a_backup_taken_in_mid_round_restores_to_the_same_end(running, tmp_path):
    running.await_online(2)
    agent = next(psutil.Process(p.popen.pid) for p in running.processes if "join" in p.popen.args)
    (worker,) = agent.children()
    worker.suspend()
    # With no residuals: those of the backup's time are gone from the agents when it is restored.
    job = running.submit({**settings(), "compression": {"codec": "none"}})
    until(lambda: {row["outcome"] for row in running.assignments(job, 1)} == {"working", "received"})
    running.cli("backup", file := tmp_path / "backup.tar").check_returncode()
    assert file.stat().st_mode & 0o777 == 0o600
    worker.resume()
    running.finish(job)
    undisturbed = (exported := running.export(job)).read_bytes()

    assert running.server.stop() == 0
    samples.one_error(running.cli("restore", file), "a registry already")
    samples.one_error(running.cli("backup", exported), "is not a backup")
    running.cli("backup", stopped := tmp_path / "stopped.tar").check_returncode()
    running.home = tmp_path / "from stopped"
    running.cli("restore", stopped).check_returncode()
    running.home = tmp_path / "restored"
    (cut := tmp_path / "cut.tar").write_bytes(file.read_bytes()[:-20_000])
    samples.one_error(running.cli("restore", cut), "not a whole backup")
    running.cli("restore", file).check_returncode()
    check(serve(running), job, undisturbed)
