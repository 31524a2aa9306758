"""The devices, and which of them a job can use."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from coordinator.rounds.state import Assignment, Device, Job, Standing, Worker
from coordinator.states import Outcome
from potluck.job.features import lack
from potluck.units import count

# How long, after its own restart, the coordinator waits for agents. They retry at least this often.
RECOVERY_SECONDS = 20.0
QUARANTINE_STRIKES = 3


@dataclass
class Fleet:
    devices: dict[str, Device] = field(default_factory=dict)
    standings: defaultdict[str, Standing] = field(default_factory=lambda: defaultdict(Standing))
    pending: int = 0
    expected: set[str] = field(default_factory=set)
    expected_until: float = 0.0

    def awaits(self, device: str) -> bool:
        return device in self.devices or device in self.expected

    def live(self, job: Job) -> list[Assignment]:
        """Those whose device is online, or whose update no longer needs it."""
        return [
            a
            for a in job.assignments.values()
            if a.worker.device in self.devices or (a.received and not job.is_only_ready(a))
        ]

    def in_hand(self, job: Job) -> list[Assignment]:
        """The updates that the job could use now."""
        return [assignment for assignment in self.live(job) if assignment.received]

    def name(self, worker: Worker) -> str:
        return (
            self.devices[worker.device].name
            if worker.device in self.devices
            else f"device {worker.device[:8]}"
        )

    def workers(self, job: Job) -> list[Worker]:
        """In an order that does not depend on who connected first."""
        devices = sorted(self.devices.values(), key=lambda device: (device.name, device.id))
        # Two workers on one device would train the same local data twice. And a strategy that counts updates
        # as votes, or hides each among the others, must get one from each machine.
        single = job.rules.local or job.rules.equal_work or job.rules.secure or job.rules.app
        return [Worker(d.id, slot) for d in devices for slot in range(1 if single else d.slots)]

    def obstacle(self, job: Job, worker: Worker, now: float) -> str | None:
        """Why the worker cannot take part in the job, or None if it can."""
        device, record = self.devices[worker.device], job.records.get(worker)
        if device.quarantined:
            return "quarantined"
        if shortfall := lack(job.rules.features, device.features):
            return shortfall
        if job.rules.local and job.rules.local not in device.offers:
            return f"not offering the data with `--data {job.rules.local}=PATH`"
        if record and record.declined:
            return f"unable to run it ({record.trouble})"
        if device.resting:
            return f"resting ({device.resting})"
        if record and now < record.retry_at:
            return f"about to try again ({record.trouble})"
        return None

    def may_yet_work(self, job: Job) -> bool:
        return bool(self.expected or self.able(job))

    def able(self, job: Job) -> list[Worker]:
        """Those that are kept from the job at most by their rest or by other work."""
        unhindered = Fleet({id_: replace(device, resting="") for id_, device in self.devices.items()})
        return [w for w in self.workers(job) if not unhindered.obstacle(job, w, math.inf)]

    def shortage(self, job: Job, missing: int, usable: int, obstacles: Counter[str]) -> str:
        parts = [f"{usable + obstacles.total()} online"]
        parts += [f"{number} of them {obstacle}" for obstacle, number in obstacles.most_common(3)]
        if self.pending:
            parts.append(f"{self.pending} awaiting approval")
        if job.rules.min_updates > job.rules.round.min_devices:
            parts.append(f"and the strategy needs {job.rules.min_updates}")
        advice = ""
        if self.pending:
            advice = ". See `coordinator devices`"
        elif not obstacles:
            advice = ". See `coordinator invite`"
        return (
            f"waiting for {count(missing, 'more device' if usable else 'device')}: {', '.join(parts)}{advice}"
        )

    def note(self, device: str, outcome: Outcome) -> None:
        if outcome in (Outcome.CANCELLED, Outcome.DECLINED):
            return  # says nothing about the device
        standing, accepted = self.standings[device], outcome == Outcome.ACCEPTED
        standing.reliability += 0.2 * (accepted - standing.reliability)
        if accepted:  # forgives a rare slip, but not a bad update in every other round
            standing.strikes = max(0.0, standing.strikes - 0.25)

    def strike(self, device: str) -> bool:
        """True if this is the strike that quarantines the device."""
        standing = self.standings[device]
        standing.strikes += 1
        if standing.strikes < QUARANTINE_STRIKES:
            return False
        standing.strikes = 0.0
        if device in self.devices:
            self.devices[device].quarantined = True
        return True
