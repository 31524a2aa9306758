"""The scheduler with a clock that the test moves."""

from coordinator.rounds import actions, events
from coordinator.rounds.scheduler import Scheduler
from coordinator.rounds.state import Device, Job, Rules
from potluck.job.spec import RoundSpec


class Stage:
    def __init__(self, devices="", rounds=100, rules=None, prepared=True, **round_settings):
        self.scheduler, self.now, self.log = Scheduler(), 0.0, []
        for name in devices:
            self.online(name)
        self.job = self.add("job", rounds, rules, prepared, **round_settings)

    def add(self, name, rounds=100, rules=None, prepared=True, **round_settings):
        job = Job(
            name, name, Rules(RoundSpec(**round_settings), **(rules or {})), rounds, rounds, prepared=prepared
        )
        self.send(events.JobAdded(job))
        return job

    def send(self, event):
        self.log += (done := self.scheduler.handle(event, self.now))
        return done

    def online(self, name, held=(), **more):
        return self.send(events.DeviceOnline(Device(name, name, frozenset(), **more), frozenset(held)))

    def wait(self, seconds):
        """Ticks come only when the scheduler has asked for them."""
        end = self.now + seconds
        while self.scheduler.wake <= end:
            self.now = self.scheduler.wake
            self.send(events.Tick())
        self.now = end

    def work(self, device):
        return next(
            (a for job in self.scheduler.jobs.values() for a in job.working if a.worker.device == device),
            None,
        )

    def deliver(self, devices, **more):
        for device in devices:
            self.send(events.UpdateArrived(self.work(device).id, **more))

    def commit(self, **more):
        assert self.job.aggregating, self.job.reason
        devices = "".join(self.job.assignments[number].worker.device for number in self.job.aggregating)
        self.send(events.Aggregated(self.job.id, **more))
        return devices

    def seen(self, kind):
        return [action for action in self.log if isinstance(action, kind)]

    def outcomes(self):
        return [(action.assignment.worker.device, action.outcome) for action in self.seen(actions.Settle)]
