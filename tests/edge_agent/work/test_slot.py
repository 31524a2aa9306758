"""A slot with its real worker and cache, and no socket, under random events."""

import asyncio
import collections
import contextlib
import hashlib
import random
import resource
import types

import psutil
import pytest
import torch

from benchmarks.rig.fashion import recipe_for
from edge_agent.budget import Ledger
from edge_agent.data.cache import Cache
from edge_agent.data.offers import LocalData
from edge_agent.home import AgentHome
from edge_agent.link.transfers import Transfers
from edge_agent.settings import Settings
from edge_agent.traffic.meter import Meter
from edge_agent.work.charges import Charges
from edge_agent.work.progress import Work
from edge_agent.work.scripts import Scripts
from edge_agent.work.slot import Slot
from potluck.codecs.delta import decode_delta
from potluck.codecs.replica import Replica
from potluck.data.blocks import Blocks
from potluck.errors import Code, PotluckError
from potluck.models.weights import weight_pieces
from potluck.training.engine import LocalEngine
from potluck.training.loop import Plan
from potluck.training.reading import read_files
from potluck.transport.failures import failure_of
from protos.v1 import device_pb2 as pb
from protos.v1.worker_pb2 import Probe, Trust
from tests import samples
from tests.disk import Disk
from tests.homes.released import flip_a_bit

RECIPE = recipe_for(samples.job(local="x", compression={"codec": "none"}, train={"local_steps": 2}))


class Coordinator:
    """The far end of a connection, for one job. It can garble downloads."""

    def __init__(self, job):
        self.job, self.blobs, self.deltas = job, {}, []
        self.engine = LocalEngine(RECIPE, torch.device("cpu"))
        self.published = Replica(samples.LAYOUT, self.engine.first_weights())
        self.garbled, self.asked = 0, asyncio.Event()

    def blob(self, content):
        self.blobs[digest := hashlib.sha256(content).digest()] = content
        return pb.Blob(sha256=digest, size=len(content))

    def commit(self):
        master = {name: t + 0.01 * torch.randn_like(t) for name, t in self.published.weights.items()}
        self.deltas.append(self.blob(self.published.follow(master, len(self.deltas) + 1, "auto", None)))

    def assign(self, number):
        return pb.Assignment(
            id=number,
            job=self.job,
            round=len(self.deltas) + 1,
            seed=number,
            recipe=self.blob(RECIPE.dump().encode()),
            model_version=len(self.deltas),
            model_hash=self.published.hash(),
            delta=self.deltas[-1] if self.deltas else None,
        )

    def heard(self):
        self.asked.set()

    async def call(self, request, _on_trouble):
        return await request(types.SimpleNamespace(stub=self, metadata=()))

    async def CatchUp(self, request, metadata):
        if request.HasField("have_version") and request.have_version < len(self.deltas):
            return pb.CatchUpReply(deltas=self.deltas[request.have_version :])
        snapshot = self.blob(b"".join(weight_pieces(self.published.weights)))
        return pb.CatchUpReply(snapshot=snapshot, snapshot_version=len(self.deltas))

    def Download(self, request, metadata):
        content = self.blobs[request.sha256][request.offset :]
        if self.garbled:
            self.garbled, content = self.garbled - 1, content[::-1]
        return Stream(content)


class Stream:
    def __init__(self, content):
        self._content = content

    async def __aiter__(self):
        for start in range(0, len(self._content), 3000):
            await asyncio.sleep(0)
            yield pb.DownloadReply(chunk=self._content[start : start + 3000])

    def cancel(self):
        self._content = b""


def worker():
    return next((p for p in psutil.Process().children() if "edge_agent.worker" in p.cmdline()), None)


@pytest.mark.slow
def test_whatever_happens_an_update_is_right_or_its_failure_has_a_cause(tmp_path, monkeypatch):
    disk, draw, output, endings = Disk(monkeypatch), random.Random(0), tmp_path / "out", collections.Counter()
    data = Blocks.of(read_files([samples.SAMPLE / "test.npz"], RECIPE).data)
    meter = Meter(AgentHome(tmp_path), Settings(coordinator="", name=""))

    async def attempt(slot, far, assignment, cancel):
        far.asked.clear()
        transfers = Transfers(far, meter, assignment.id, lambda _: None, lambda _: None)
        training = asyncio.create_task(slot.train(assignment, Work("test"), transfers, output))
        if cancel:
            await asyncio.wait(
                [training, asked := asyncio.create_task(far.asked.wait())], return_when="FIRST_COMPLETED"
            )
            training.cancel(), asked.cancel()
        await asyncio.wait([training])
        if training.cancelled():
            return "cancelled"
        if error := training.exception():
            assert isinstance(error, (PotluckError, OSError)), error
            failure = failure_of(error)
            assert failure.kind == pb.Failure.KIND_CRASHED, error
            return Code(failure.code)
        assert training.result().model_hash == assignment.model_hash
        plan = Plan(spec=RECIPE.train, seed=assignment.seed)
        expected = far.engine.train(far.published.weights, data, plan, {}, lambda *_: True).changes
        torch.testing.assert_close(
            dict(decode_delta(samples.LAYOUT, output.read_bytes(), len(far.deltas))), expected
        )
        return "right"

    async def story():
        offers = LocalData({"x": samples.TEST}, tmp_path / "fetched")
        scripts = Scripts(AgentHome(tmp_path), cache := Cache(tmp_path, 10**9), offers, {})
        charges = Charges(Ledger(tmp_path / "ledger.json"), offers)
        slot = Slot(Probe(accelerator="cpu", threads=1), cache, offers, scripts, Trust(), charges)
        jobs, rare = [Coordinator(digit * 64) for digit in "12"], {40: "kill", 80: "no room"}
        for number in range(1, 150):
            far = draw.choice(jobs)
            for _ in range(draw.choice([0, 1, 1, 1, 4])):
                far.commit()
            event = rare.get(number) or draw.choice(
                ["none", "cancel", "garble", "damage", "lose", "full", "idle"]
            )
            files = sorted(
                path for path in tmp_path.glob("*/**/*") if path.is_file() and path.stat().st_size > 2
            )
            if event in ("damage", "lose") and files:
                with contextlib.suppress(FileNotFoundError):  # the worker has just replaced it
                    (flip_a_bit if event == "damage" else type(tmp_path).unlink)(draw.choice(files))
            elif event == "idle":
                slot.release_if_idle(0)
            elif event == "kill":
                worker().kill()
            elif event == "no room":
                worker().rlimit(resource.RLIMIT_FSIZE, (10, 10))
            far.garbled = draw.randint(1, 2) * (event == "garble")
            disk.refuse(draw.randrange(3) if event == "full" else None)
            endings[ending := await attempt(slot, far, far.assign(number), event == "cancel")] += 1
            if ending != "right":  # the next try mends it
                far.garbled = 0
                disk.refuse(None)
                assert await attempt(slot, far, far.assign(number), False) == "right", (number, event)
        await slot.worker.stop()

    asyncio.run(story())
    assert endings.keys() >= {"right", "cancelled", Code.DAMAGED, Code.DISK_FULL}
    assert Code.UNEXPECTED not in endings
