"""The scheduler in a world that misbehaves: devices, a driver and a registry, in a few dicts."""

import dataclasses
import heapq
import itertools
import random

from coordinator.rounds import actions, events
from coordinator.rounds.scheduler import Scheduler
from coordinator.rounds.state import Assignment, Device, Job, Rules
from coordinator.states import JobState, Outcome
from potluck.job.spec import RoundSpec

ROUNDS = 6


class Crash(Exception):
    pass


@dataclasses.dataclass
class Machine:
    name: str
    seconds: float
    online: bool = False
    life: int = 0  # rises when the agent is killed
    held: dict = dataclasses.field(default_factory=dict)  # assignment -> finished?


class World:
    def __init__(self, seed, secure=False):
        self.random = draw = random.Random(seed)
        fewest = 3 if secure else 1
        self.machines = {
            f"d{i}": Machine(f"d{i}", draw.choice([0.5, 1, 3, 40])) for i in range(draw.randint(fewest, 6))
        }
        least, equal_work = draw.randint(fewest, len(self.machines)), not secure and draw.random() < 0.2
        mode = "sync" if equal_work or secure else draw.choice(["sync", "sync", "async"])
        spec = RoundSpec(
            mode=mode,
            buffer=draw.choice([None, 1, 3]) if mode == "async" else None,
            min_devices=least,
            max_devices=draw.choice([None, least, least + 1]),
            quorum=draw.choice([None, 0.5, 1.0]),
            deadline=draw.choice([None, 2.0, 30.0]),
            max_staleness=draw.choice([0, 1, 4]),
        )
        scoring = draw.choice([{}, {"evaluate_every": 2}, {"holdout": True}])
        self.rules = Rules(
            spec, seed, shard_samples=draw.choice([(), (10,) * 12]), equal_work=equal_work, **scoring
        )
        if secure:
            self.rules = dataclasses.replace(self.rules, secure=True, min_updates=max(3, least // 2 + 1))
        if equal_work:
            size = draw.randint(1, least)
            self.rules = dataclasses.replace(
                self.rules, min_updates=size, max_updates=draw.choice([None, size])
            )
        self.now, self.calm, self.queue, self.order = 0.0, False, [], itertools.count()
        # What survives a crash of the coordinator.
        self.state, self.rounds, self.rows, self.unscored, self.quarantined = (
            JobState.QUEUED,
            [],
            {},
            set(),
            set(),
        )
        self.target, self.issued, self.acknowledged = ROUNDS, 0, set()
        self.epoch, self.crash_in, self.crashes, self.last_due = 0, None, 0, 0
        self.boot()

    # -- time

    def later(self, delay, step, *arguments):
        heapq.heappush(self.queue, (self.now + delay, next(self.order), step, arguments))

    def run(self):
        for machine in self.machines.values():
            self.later(self.random.random(), self.connect, machine)
        for _ in range(self.random.randint(3, 25)):
            self.later(self.random.expovariate(1 / 12), self.misbehave)
        self.later(100, self.calm_down)
        for _ in range(20_000):
            if self.state.ended:
                return
            assert self.queue or self.scheduler.wake < float("inf"), f"it hangs: {self.job.reason}"
            try:
                if not self.queue or self.scheduler.wake < self.queue[0][0]:
                    self.now = self.scheduler.wake
                    self.send(events.Tick())
                else:
                    self.now, _, step, arguments = heapq.heappop(self.queue)
                    step(*arguments)
            except Crash:
                self.boot()
        raise AssertionError(f"it spins: {self.job.reason}")

    # -- faults

    def misbehave(self):
        if self.calm:
            return
        machine, fault = self.random.choice(list(self.machines.values())), self.random.random()
        if fault < 0.55:
            if fault < 0.3:  # killed, with only its finished work on disk
                machine.life, machine.held = (
                    machine.life + 1,
                    {n: True for n, done in machine.held.items() if done and not self.rules.secure},
                )
            self.later(self.random.choice([0.1, 5, 60]), self.connect, machine)
            if machine.online:
                machine.online = False
                self.send(events.DeviceOffline(machine.name))
        elif fault < 0.8:
            self.crash_in = self.random.randint(0, 4)
        elif fault < 0.9:
            self.later(self.random.choice([0.1, 10]), self.send, events.JobResumed("job"))
            self.send(events.JobPaused("job"))
        else:
            self.later(self.random.choice([0.1, 10]), self.send, events.DeviceResting(machine.name, ""))
            self.send(events.DeviceResting(machine.name, "too hot"))

    def calm_down(self):
        self.calm, self.crash_in = True, None
        self.quarantined.clear()
        for machine in self.machines.values():
            self.send(events.DeviceReleased(machine.name))
            self.connect(machine)

    # -- the coordinator

    def boot(self):
        self.epoch, self.crash_in, self.scheduler = self.epoch + 1, None, Scheduler(self.issued + 1)
        expected = frozenset(machine.name for machine in self.machines.values() if machine.online)
        for name in expected:
            self.machines[name].online = False
            self.later(self.random.uniform(0, 10), self.connect, self.machines[name])
        self.job = Job("job", "job", self.rules, ROUNDS, self.target, self.state, committed=len(self.rounds))
        self.job.unscored, self.job.last_due = set(self.unscored), self.last_due
        for number, (was, outcome) in self.rows.items():
            if outcome in (Outcome.WORKING, Outcome.RECEIVED):
                fresh = Assignment(
                    number, "job", was.round, was.worker, self.now, was.shards, was.evaluate_only
                )
                fresh.received, fresh.restored = outcome == Outcome.RECEIVED, True
                self.job.assignments[number] = fresh
        if self.state == JobState.PAUSED:  # the owner's request may have died with the coordinator
            self.later(5, self.send, events.JobResumed("job"))
        if not self.state.ended:
            self.send(events.Restarted(expected))
            self.send(events.JobAdded(self.job))
            for number in self.unscored if self.rules.evaluate_every else ():
                self.later(1, self.evaluated, self.epoch, number)

    def send(self, event):
        for action in self.scheduler.handle(event, self.now):
            self.maybe_crash()
            self.perform(action)
        assert self.scheduler.wake > self.now
        if self.job.state.active and "job" in self.scheduler.jobs:
            assert self.job.reason, "it waits without saying why"
        workers = [assignment.worker for assignment in self.job.assignments.values()]
        assert len(workers) == len(set(workers)), "a worker has two assignments"
        still_open = {
            n for n, (_, outcome) in self.rows.items() if outcome in (Outcome.WORKING, Outcome.RECEIVED)
        }
        assert still_open == self.job.assignments.keys(), "the scheduler and the registry disagree"

    def maybe_crash(self):
        if self.crash_in == 0:
            self.crashes += 1
            raise Crash
        if self.crash_in:
            self.crash_in -= 1

    def perform(self, action):
        match action:
            case actions.Assign():
                for assignment in action.assignments:
                    assert assignment.id not in self.rows and assignment.round == len(self.rounds) + 1
                    self.rows[assignment.id], self.issued = (assignment, Outcome.WORKING), assignment.id
                self.maybe_crash()
                for assignment in action.assignments:
                    self.start(assignment)
            case actions.Send():
                self.start(action.assignment)
            case actions.Hurry(assignment):
                machine = self.machines[assignment.worker.device]
                if machine.online:
                    self.later(0.3, self.finish, machine, machine.life, assignment.id)
            case actions.Keep(assignment):
                assert self.rows[assignment.id][1] == Outcome.WORKING
                self.rows[assignment.id] = assignment, Outcome.RECEIVED
            case actions.Settle():
                self.settle(action)
            case actions.Aggregate():
                if self.rules.secure:
                    assert len(self.summable(action)) >= self.needed(action), "a sum that must fail is begun"
                self.later(self.random.choice([0.01, 2]), self.aggregated, self.epoch, action)
            case actions.Commit():
                assert action.round == len(self.rounds) + 1, "a round commits twice, or is skipped"
                counted = [s.assignment for s in action.settled if s.outcome == Outcome.ACCEPTED]
                assert len(counted) >= self.rules.min_updates
                assert all(
                    action.round - a.round <= self.rules.max_staleness and not a.evaluate_only
                    for a in counted
                )
                self.rounds.append([assignment.id for assignment in counted])
                self.unscored = {action.round} if self.rules.holdout else self.unscored
                if action.score_due:
                    self.last_due = action.round
                    self.unscored.add(action.round)
                    self.later(1, self.evaluated, self.epoch, action.round)
                for settled in action.settled:
                    assert self.rows[settled.assignment.id][1] == Outcome.RECEIVED
                    self.settle(settled)
            case actions.RecordScores():
                self.unscored.clear()
                for settled in action.settled:
                    self.settle(settled)
            case actions.SaveJob():
                self.state, self.target = action.state, action.target
            case actions.Quarantine(worker):
                self.quarantined.add(worker.device)
                self.later(50, self.release, worker.device)

    def release(self, device):
        self.quarantined.discard(device)
        self.send(events.DeviceReleased(device))

    def settle(self, action):
        assignment, before = self.rows[action.assignment.id]
        assert before in (Outcome.WORKING, Outcome.RECEIVED), "an assignment ends twice"
        if before == Outcome.RECEIVED and action.outcome not in (Outcome.ACCEPTED, Outcome.REJECTED):
            # The only ways for a stored update to go unused are those that the rules name.
            stale = len(self.rounds) + 1 - assignment.round > self.rules.max_staleness
            full = action.reason == "the round was full" and self.rules.round.max_devices
            excused = stale or full or self.rules.secure or len(self.rounds) >= ROUNDS
            assert excused, f"an acknowledged update is lost: {action}"
        self.rows[assignment.id] = assignment, action.outcome
        machine = self.machines[assignment.worker.device]
        if machine.online:
            machine.held.pop(assignment.id, None)

    def summable(self, action):
        machines = {n: self.machines[self.rows[n][0].worker.device] for n in action.assignments}
        return {n for n, machine in machines.items() if machine.online and machine.held.get(n)}

    def needed(self, action):
        return 3 if self.rows[action.assignments[0]][0].evaluate_only else self.rules.min_updates

    def aggregated(self, epoch, action):
        if epoch == self.epoch and self.rules.secure:
            if len(there := self.summable(action)) < self.needed(action):
                self.send(events.Aggregated("job", stepped=False, given_up="too few remained"))
            else:
                self.send(events.Aggregated("job", dropped=frozenset(action.assignments) - there))
        elif epoch == self.epoch:
            # One update always passes: a job whose every update is bad is meant to fail.
            bad = [
                number for number in action.assignments[1:] if not self.calm and self.random.random() < 0.1
            ]
            enough = len(action.assignments) - len(bad) >= self.rules.min_updates
            self.send(events.Aggregated("job", dict.fromkeys(bad, "bad"), enough))

    def evaluated(self, epoch, number):
        if epoch == self.epoch:
            self.unscored.discard(number)
            self.send(events.Evaluated("job", number))

    # -- the agents

    def connect(self, machine):
        if machine.online:
            return
        machine.online = True
        device = Device(machine.name, machine.name, frozenset(), quarantined=machine.name in self.quarantined)
        held = dict(machine.held)
        self.send(events.DeviceOnline(device, frozenset(held)))
        for number, finished in held.items():
            if self.rows[number][1] not in (Outcome.WORKING, Outcome.RECEIVED):
                machine.held.pop(number, None)
            elif finished:
                self.later(0.1, self.upload, machine, number)

    def start(self, assignment):
        machine = self.machines[assignment.worker.device]
        assert machine.online, "work is given to a device that is offline"
        machine.held[assignment.id] = False
        if self.calm or self.random.random() > 0.03:  # otherwise it hangs
            self.later(
                machine.seconds * self.random.uniform(0.5, 1.5),
                self.finish,
                machine,
                machine.life,
                assignment.id,
            )

    def finish(self, machine, life, number):
        if life != machine.life or machine.held.get(number) is not False:
            return
        if not self.calm and self.random.random() < 0.05:
            del machine.held[number]
            if machine.online:
                self.send(events.AssignmentFailed(number, Outcome.FAILED, "out of memory"))
        else:
            machine.held[number] = True
            self.upload(machine, number)

    def upload(self, machine, number, again=False):
        if machine.online and (again or machine.held.get(number)):
            self.send(events.UpdateArrived(number, trained=100))
            self.maybe_crash()
            assert self.rows[number][1] != Outcome.WORKING, "an update is acknowledged but not stored"
            self.acknowledged.add(number)
            if not self.rules.secure:  # or it keeps its values for the sum
                machine.held.pop(number, None)
            if self.random.random() < 0.1:
                self.later(self.random.choice([0.01, 5]), self.upload, machine, number, True)
