"""Agents for Windows and for aarch64, which build_foreign.sh has installed, beside one for x86 Linux."""

import json
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import potluck
from benchmarks.rig.federation import AGENT
from benchmarks.rig.process import Process, until
from tests import samples
from tests.jobs import table

pytestmark = [pytest.mark.deploy, pytest.mark.timeout(1500)]
SYSTEMS = {
    "Windows": ("windows/python", "wine, gcc-mingw-w64 and micromamba"),
    "aarch64": ("arm/bin/emulated", "qemu-user-static and micromamba"),
}
PATIENCE = 600


@pytest.fixture(params=SYSTEMS)
def foreign(request):
    script, tools = SYSTEMS[request.param]
    if not (python := Path(os.environ.get("FOREIGN", "build/foreign"), script).absolute()).exists():
        pytest.skip(f"needs {tools}")
    return request.param, (python, "-m", "edge_agent")


def test_a_file_keeps_a_last_byte_that_ends_text_on_windows(foreign, tmp_path):
    code = (
        "import pathlib, sys, potluck.files; potluck.files.write_file(pathlib.Path(sys.argv[1]), b'a\\x1a')"
    )
    assert Process([foreign[1][0], "-c", code, tmp_path / "shard"]).wait() == 0
    assert (tmp_path / "shard").read_bytes() == b"a\x1a"


def test_it_trains_beside_linux_and_ends_on_the_same_bits(federation, foreign):
    (system, program), folder = foreign, federation.serve().folder
    rows = table(
        folder / "größe.csv", size=range(60), colour=["rot", "grün"] * 30, label=["a", "b", "b"] * 20
    )
    agents = {
        name: federation.join(
            name, f"--data=rows={rows}", f"--export=served={folder / name}.safetensors", program=command
        )
        for name, command in {"foreign": program, "native": AGENT}.items()
    }
    until(lambda: [d["state"] for d in federation.devices().values()] == ["online"] * 2, PATIENCE, 1)
    assert system in json.dumps(federation.devices()["foreign"])
    both = samples.everyone(2, deadline="10m")
    for settings in (
        samples.job(2, data={"local": "rows"}, round=both, evaluate={"holdout": 0.2}),
        samples.job(4, name="served", round=both, compression={"codec": "lowrank"}),
    ):
        status = federation.finish(job := federation.submit(settings), PATIENCE)
        assert status["state"] == "finished", agents["foreign"].output
        for number in range(1, settings["rounds"] + 1):
            assert [row["outcome"] for row in federation.assignments(job, number)] == ["accepted"] * 2

    exports = [folder / f"{name}.safetensors" for name in agents]
    until(lambda: all(path.exists() and potluck.load(path).round == 4 for path in exports), PATIENCE, 1)
    torch.testing.assert_close(*map(load_file, exports), rtol=0, atol=0)
    assert "fetched again" not in agents["foreign"].output  # so it got there by deltas

    doctor = federation.start(*program, "doctor", "--home", folder / "foreign")
    assert doctor.popen.wait(PATIENCE) == 0 and doctor.expect("approved as"), doctor.output
    assert federation.start(*program, "leave", "--home", folder / "foreign").wait() == 0
    assert agents["foreign"].wait() == 0 and federation.devices()["foreign"]["state"] == "left"
