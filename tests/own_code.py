"""Scripts of our own, run as a worker runs them."""

import contextlib
import textwrap

from coordinator.cli.submitting import JobFile
from coordinator.jobs.own_code import code_recipe
from potluck.job.parsing import parse_spec
from potluck.own_code.process import Machine, Process
from potluck.own_code.script import Script
from potluck.own_code.watchdog import Limits
from potluck.own_code.workplace import prepare
from potluck.sandbox import kinds
from protos.v1.device_pb2 import Assignment

HEAD = "import os, sys, time, torch, potluck\nmodel = torch.nn.Linear(4, 2)\n"
ROOMY = Limits(60, 10**10, 10**9)


def write(folder, body, head=HEAD):
    (folder := folder / "project").mkdir(parents=True, exist_ok=True)
    (folder / "train.py").write_text(head + textwrap.dedent(body).lstrip("\n"))
    return folder / "train.py"


def job_file(script, **tables):
    settings = {**tables, "code": {"run": str(script), **tables.get("code", {})}}
    return JobFile.of(script.with_name("job.toml"), parse_spec(settings), {})


class Running(contextlib.AbstractContextManager):
    def __init__(self, folder, script, sandbox=None, limits=ROOMY, offered=(), **tables):
        file, self._output = job_file(script, **tables), bytearray()
        self.recipe, self.abandoned = code_recipe(file.spec, file.data), False
        data = file.data.get("train", offered)
        self.place = prepare(self.recipe, file.data["code"][0], data, folder / "run", folder / "environments")
        machine = Machine(kinds.for_scripts() if sandbox is None else sandbox, "cpu", 1, 0, limits)
        self.process = Process(
            self.recipe, self.place, machine, 3, self._output.extend, lambda: self.abandoned
        )
        self._script = None

    def __exit__(self, *_):
        self.process.close()
        print(self.output)

    @property
    def output(self):
        return self._output.decode()

    @property
    def script(self):
        self._script = self._script or Script(self.recipe, self.process)
        return self._script

    def round(self, number=1, weights=None, residual=None, go_on=lambda *_: True, **fields):
        order = Assignment(**{"round": number, "rounds": 3, "seed": number, **fields})
        return self.script.run(order, weights or self.script.first_weights, residual or {}, {}, go_on)
