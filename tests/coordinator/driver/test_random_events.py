"""The driver with its real registry, store and aggregator, and no socket, under random events."""

import asyncio
import concurrent.futures
import contextlib
import hashlib
import itertools
import math
import random
import resource

import psutil
import pytest
import torch
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from coordinator.components import Components
from coordinator.housekeeping import keep_house
from coordinator.identity import Identity
from coordinator.jobs.submission import Submission
from coordinator.listening import Options, Places
from coordinator.rounds import events
from coordinator.states import Outcome
from coordinator.storage import outages
from coordinator.storage.backends import opened
from potluck.codecs.delta import encode_delta
from potluck.coordinator_home import CoordinatorHome
from potluck.errors import StorageError
from potluck.models.weights import load_weights
from potluck.transport import protocol
from protos.v1 import device_pb2 as pb
from protos.v1.worker_pb2 import Trust
from tests import samples
from tests.disk import Disk

OPTIONS = Options(None, None, None, None, False, True, False, Trust(), False, Places())
BIAS = "3.bias"


def value_of(assignment):
    return 0.001 * (1 + assignment % 7 / 7)


class Call:
    def __init__(self, request):
        self._request = request

    async def read(self):
        return self._request


class World:
    """Three devices, and a coordinator that can die between any two awaits."""

    def __init__(self, home, registry, store):
        self._parts = home, Identity.open(home.identity), OPTIONS, registry, store
        self.registry, self.server = registry, None
        self.keys = [Ed25519PrivateKey.generate() for _ in range(3)]
        self.links, self.held = {}, [{} for _ in self.keys]

    async def start(self):
        before, self.server = self.server, Components(*self._parts)
        if before:  # they take seconds to start, and have forgotten all
            self.server.models.worker = before.models.worker
            self.server.models.states.aggregators = before.models.states.aggregators
        asyncio.get_running_loop().set_default_executor(pool := concurrent.futures.ThreadPoolExecutor())
        self._pool, self._driving = pool, asyncio.create_task(self.server.driver.run())
        await self.server.driver.restore()
        self._tidying = asyncio.create_task(keep_house(self.server))

    async def die(self):
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            # A request to a worker is left to end, or its reply would go to the next one.
            for task in (task for task in others if task.get_coro().__name__ != "_exchange"):
                task.cancel()
            await asyncio.wait(others)
        self._pool.shutdown()
        for job in (aggregators := self.server.models.states.aggregators).jobs:
            await aggregators.release(job)
        self.links = {}

    async def submit(self, rounds):
        await self.arrive_all()
        (copy := self.server.uploads.folder / "train.npz").write_bytes(
            (samples.SAMPLE / "test.npz").read_bytes()
        )
        files = [self.server.uploads.adopt(copy)]
        settings = samples.job(rounds, data={"train": "train.npz"}, compression={"codec": "none"})
        submitted = await self.server.submissions.submit(
            Submission(settings=settings, files={"train": files})
        )
        self.job = submitted.row.id
        self.first = await self.bias(0)
        await self.server.driver.add(submitted.row)

    async def arrive(self, device):
        key, pin = self.keys[device], self.server.roster.pin
        hello = pb.Hello(
            protocol=protocol.REVISION,
            name=f"device-{device}",
            public_key=key.public_key().public_bytes_raw(),
            signature=key.sign(protocol.signed_text(b"nonce", pin)),
            hardware=pb.Hardware(accelerators=[pb.Accelerator(id="cpu")]),
            held_assignments=self.held[device],
        )
        with contextlib.suppress(StorageError):
            self.links[device] = await self.server.roster.sign_in(hello, b"nonce", "here")

    async def arrive_all(self):
        for device in set(range(len(self.keys))) - self.links.keys():
            await self.arrive(device)

    def leave(self, device):
        self.server.roster.sign_out(self.links.pop(device))

    async def listen(self):
        """Nothing may be sent that the registry does not hold."""
        await self.server.driver.deliver(events.Tick())
        for task in (self._driving, self._tidying):
            assert not task.done(), task.exception()
        for device, link in self.links.items():
            while not link.outbox.empty():
                reply = link.outbox.get_nowait()
                if reply.HasField("assignment"):
                    assert self.registry.assignments.get([reply.assignment.id])
                    self.held[device][reply.assignment.id] = reply.assignment
                elif reply.HasField("outcome"):
                    (row,) = self.registry.assignments.get([reply.outcome.assignment])
                    assert row.outcome == reply.outcome.outcome
                    self.held[device].pop(row.id, None)

    async def upload(self, device, again=False):
        for assignment in list(self.held[device].values()):
            changes = {BIAS: torch.full((10,), value_of(assignment.id))}
            update = encode_delta(samples.LAYOUT, changes, assignment.model_version, "none")
            run = self.server.models.states.runs.get(self.job)
            size = sum(run.shards[index].samples for index in assignment.shards) if run else 1
            header = pb.UploadHeader(
                assignment=assignment.id,
                update=pb.Blob(sha256=hashlib.sha256(update).digest(), size=len(update)),
                report=pb.Report(samples=size, trained=100, steps=2, completed=1, train_loss=1),
            )
            call = Call(pb.UploadRequest(header=header, chunk=update))
            try:
                await self.server.updates.upload(self.links[device], call)
            except OSError as error:
                assert outages.may_pass(error)  # the agent is told to try again
                continue
            (row,) = self.registry.assignments.get([assignment.id])
            assert row.outcome != Outcome.WORKING
            if not again:
                del self.held[device][assignment.id]

    @property
    def committed(self):
        return self.registry.jobs.find(self.job).committed

    async def run_to(self, number):
        async with asyncio.timeout(60):
            while self.committed < number:
                await self.arrive_all()
                await self.listen()
                for device in self.links:
                    await self.upload(device)

    async def bias(self, number):
        async with self.server.models.states.master(self.job, number) as path:
            return load_weights(path)[BIAS].clone()

    async def check(self):
        """The model has moved by each accepted update exactly once, with the weight that the docs give."""
        rounds, moved = self.registry.rounds.since(self.job, 1), 0.0
        assert [round_.number for round_ in rounds] == list(range(1, 1 + self.committed))
        rows = [row for r in rounds for row in self.registry.assignments.of_round(self.job, r.number)]
        for number in range(1, 1 + len(rounds)):
            counted = [row for row in rows if row.counted_in == number]
            assert {row.outcome for row in counted} == {Outcome.ACCEPTED}
            moves = (row.samples * value_of(row.id) / math.sqrt(1 + number - row.round) for row in counted)
            moved += sum(moves) / sum(row.samples for row in counted)
        torch.testing.assert_close(await self.bias(len(rounds)), self.first + moved, rtol=0, atol=1e-6)


@pytest.fixture
def disk(monkeypatch):
    monkeypatch.setattr(outages, "_RETRY_SECONDS", 0.0)
    with (made := Disk(monkeypatch)).under_sqlite():
        yield made


def in_a_world(folder, story):
    async def run(world):
        await world.start()
        try:
            await story(world)
        finally:
            await world.die()
            await asyncio.gather(
                world.server.models.worker.stop(), world.server.models.states.aggregators.stop()
            )

    with (home := CoordinatorHome(folder)).occupied(), opened(home, Places()) as (registry, store):
        asyncio.run(run(World(home, registry, store)))


async def disturb(world, disk, draw):
    device, driver = draw.randrange(len(world.keys)), world.server.driver
    (event,) = draw.choices(
        ["upload", "repeat", "come or go", "fail", "pause", "full", "die"], [12, 2, 4, 1, 1, 2, 1]
    )
    if event == "die":
        await world.die()
        await world.start()
    elif event == "full":
        disk.refuse(draw.randrange(10))
    elif event == "pause":
        driver.post(events.JobPaused(world.job))
        driver.post(events.JobResumed(world.job))
    elif device not in world.links:
        await world.arrive(device)
    elif event == "come or go":
        world.leave(device)
    elif event == "fail":
        for number in world.held[device]:
            driver.post(events.AssignmentFailed(number, Outcome.CANCELLED, "it rests"))
    else:
        await world.upload(device, again=event == "repeat")


@pytest.mark.slow
def test_random_events_count_each_accepted_update_once(tmp_path, disk):
    async def story(world):
        for seed in range(6):
            draw = random.Random(seed)
            await world.submit(rounds=1000)
            for _ in range(120):
                await disturb(world, disk, draw)
                if draw.random() < 0.8:
                    await world.listen()
            disk.refuse(None)
            await world.run_to(world.committed + 2)
            await world.server.driver.deliver(events.JobCancelled(world.job))
            await world.check()
        assert disk.refused > 10

    in_a_world(tmp_path, story)


@pytest.mark.slow
def test_a_full_disk_at_each_write_of_a_round_loses_nothing(tmp_path, disk):
    async def story(world):
        await world.submit(rounds=1000)
        for write in itertools.count():
            disk.refuse(write)
            await world.run_to(world.committed + 1)
            if disk.refused <= write:  # a round has no more
                break
        disk.refuse(None)
        assert write > 15

        # The aggregator writes the delta, and the whole state.
        (aggregator,) = (p for p in psutil.Process().children() if "coordinator.aggregation" in p.cmdline())
        world.server.storage.note_progress()
        aggregator.rlimit(resource.RLIMIT_FSIZE, (10, resource.RLIM_INFINITY))
        while not world.server.storage.trouble:
            await world.listen()
            for device in world.links:
                await world.upload(device)
        assert "cannot write to its disk" in world.server.storage.trouble
        with contextlib.suppress(psutil.NoSuchProcess):
            aggregator.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        await world.run_to(world.committed + 2)
        await world.server.driver.deliver(events.JobCancelled(world.job))
        await world.check()

    in_a_world(tmp_path, story)
