import contextlib
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch

from potluck.data.blocks import Blocks
from potluck.data.dataset import Dataset
from potluck.job.spec import ModelSpec
from potluck.models.torchscript import dump_script
from potluck.sandbox import kinds
from potluck.sandbox.engine import SandboxedEngine, SandboxError
from potluck.training.engine import LocalEngine
from potluck.training.loop import Plan
from potluck.training.memory import Fit
from tests.samples import recipe, training
from tests.scripts import Reader, small_cnn

CPU, SCRIPT = torch.device("cpu"), ModelSpec(file="model.pt")


@pytest.fixture(scope="module", params=["bubblewrap", "landlock", "seccomp"])
def sandbox(request, tmp_path_factory):
    if request.param not in kinds.available():
        pytest.skip(f"needs {request.param}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home := tmp_path_factory.mktemp("home")))
        patch.chdir(home)
        engine = SandboxedEngine(request.param, CPU)
    (home / "diary.txt").write_text("private")
    with contextlib.closing(engine):
        yield engine, home / "diary.txt"


def test_a_sandboxed_worker_reaches_neither_the_home_nor_a_server(sandbox):
    engine, diary = sandbox
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert engine.reaches(str(diary), server.getsockname()[1]) == []
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_model_that_got_past_the_check_still_cannot_read_a_file(sandbox):
    engine, diary = sandbox
    made, script = recipe((3,), model=SCRIPT), dump_script(Reader(diary))
    data, outside = (
        Blocks.of(Dataset(np.ones((2, 3), np.float32), np.zeros(2, int))),
        LocalEngine(made, CPU, script),
    )
    assert outside.evaluate(outside.first_weights(), data, Fit()).samples == 2
    engine.open(made, script)
    with pytest.raises(RuntimeError, match="unable to open file"):
        engine.evaluate(engine.first_weights(), data, Fit())


def test_training_inside_gives_what_it_gives_outside(sandbox):
    made, script = recipe((1, 28, 28), model=SCRIPT, classes=10), dump_script(small_cnn())
    x = np.random.default_rng(0).integers(256, size=(200, 28, 28), dtype=np.uint8)
    data, plan = (
        Blocks.of(Dataset(x, np.arange(200) % 10)),
        Plan(spec=made.train, seed=1, fit=Fit(checkpointing=True)),
    )
    sandbox[0].open(made, script)
    inside, outside = (
        engine.train(engine.first_weights(), data, plan, {}, lambda *_: True)
        for engine in (sandbox[0], LocalEngine(made, CPU, script))
    )
    torch.testing.assert_close(inside.changes, outside.changes)
    assert inside.trained.samples == 200


def test_the_check_of_a_step_runs_inside(sandbox):
    made = recipe((1, 28, 28), model=SCRIPT, classes=10, train=training(precision="mixed"))
    sandbox[0].open(made, dump_script(small_cnn()))
    x = np.random.default_rng(0).integers(256, size=(4, 28, 28), dtype=np.uint8)
    assert sandbox[0].check(sandbox[0].first_weights(), Blocks.of(Dataset(x, np.arange(4))), 1 << 40) == ""


@pytest.mark.skipif(not kinds.available(), reason="needs a sandbox")
def test_a_sandbox_in_which_the_device_fails_says_why():
    with pytest.raises(SandboxError, match="Error: "):
        SandboxedEngine(kinds.available()[0], torch.device("xpu"))


@pytest.mark.skipif("landlock" not in kinds.available(), reason="needs landlock")
def test_under_landlock_a_thread_can_be_named_as_nvidias_driver_does_it():
    code = """if True:
        import os
        from potluck.sandbox.landlock import WRITE, restrict
        restrict({WRITE: ["/proc/self/task"]})
        os.open(f"/proc/self/task/{os.getpid()}/comm", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
