"""What the rest of the server may ask about the scheduler's state. Only events change it."""

import itertools
from collections.abc import Mapping

from coordinator.rounds import apps
from coordinator.rounds.ledger import Ledger
from coordinator.rounds.state import Assignment, Device, Job, Worker
from coordinator.states import JobCode

_LISTED = 10


class View:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._fleet = ledger, ledger.fleet
        self.jobs: Mapping[str, Job] = ledger.jobs  # those that have not ended
        self.online: Mapping[str, Device] = ledger.fleet.devices

    def assignment(self, number: int) -> Assignment | None:
        """None once it has an outcome."""
        return self._ledger.find(number)

    def awaited_from(self, device: str, number: int) -> Assignment | None:
        """The assignment, if it is that device's and its update has yet to arrive."""
        found = self.assignment(number)
        return found if found and found.worker.device == device and not found.received else None

    def nodes(self, job: Job) -> list[str] | None:
        return apps.nodes(job, self._fleet)

    def devices_in_use(self) -> set[str]:
        working = {a.worker.device for job in self.jobs.values() for a in job.assignments.values()}
        return {*working, *self.online, *self._fleet.expected}

    def has_work(self, device: str) -> bool:
        return bool(self._ledger.of_device(device))

    def left_out(self, job: str, now: float) -> list[str]:
        if not (live := self.jobs.get(job)):
            return []
        # This is asked every second, so thousands of devices that are fine get only a glance.
        troubled = {worker.device for worker, record in live.records.items() if record.trouble}
        features, local = live.rules.features, live.rules.local
        doubtful = (
            d
            for d in self.online.values()
            if d.quarantined
            or d.resting
            or d.id in troubled
            or features - d.features
            or (local and local not in d.offers)
        )
        obstacles = ((d.name, self._fleet.obstacle(live, Worker(d.id, 0), now)) for d in doubtful)
        return list(
            itertools.islice((f"{name} is {obstacle}" for name, obstacle in obstacles if obstacle), _LISTED)
        )

    def obstacles(self, device: str, now: float) -> list[tuple[Job, str]]:
        """The active jobs that a device which is online cannot take part in, and why."""
        jobs = [job for job in self.jobs.values() if job.state.active and device in self.online]
        return [(job, why) for job in jobs if (why := self._fleet.obstacle(job, Worker(device, 0), now))]

    def idle_reason(self, device: str, now: float) -> tuple[str, JobCode]:
        """What to tell a volunteer whose device has no work."""
        none = JobCode.NONE
        if device not in self.online:
            return "", none
        if self.online[device].quarantined:
            return (
                "this device is quarantined for bad updates; check it, then ask the owner to release it",
                none,
            )
        # First a job that it is taking part in, then what its volunteer can mend.
        reasons = [(4, "the owner has no job running", none)]
        for job in self.jobs.values():
            if not job.state.active:
                reasons.append((3, f'the job "{job.name}" is paused', none))
            elif obstacle := self._fleet.obstacle(job, Worker(device, 0), now):
                reasons.append((1, f'for the job "{job.name}", this device is {obstacle}', none))
            else:
                brief = job.reason.partition(". ")[0]  # the rest is advice for the owner
                reasons.append((0 if job.assignments else 2, f"{job.name}: {brief}", job.code))
        return min(reasons)[1:]
