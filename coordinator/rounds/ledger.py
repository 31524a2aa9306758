"""The only place where an assignment or a job ends, so that each ends once and is recorded."""

from dataclasses import dataclass, field

from coordinator.rounds.actions import Action, Hurry, Quarantine, RecordScores, SaveJob, Settle
from coordinator.rounds.fleet import Fleet
from coordinator.rounds.state import Assignment, Job, Worker
from coordinator.states import JobCode, JobState, Outcome


@dataclass
class Ledger:
    fleet: Fleet = field(default_factory=Fleet)
    jobs: dict[str, Job] = field(default_factory=dict)  # oldest first; none that has ended
    actions: list[Action] = field(default_factory=list)

    def find(self, assignment: int) -> Assignment | None:
        return next(
            (job.assignments[assignment] for job in self.jobs.values() if assignment in job.assignments), None
        )

    def of_device(self, device: str) -> list[Assignment]:
        return [
            a for job in self.jobs.values() for a in job.assignments.values() if a.worker.device == device
        ]

    def close(self, assignment: Assignment, outcome: Outcome, reason: str = "") -> Settle:
        """For an outcome that is recorded as part of a larger action."""
        del self.jobs[assignment.job].assignments[assignment.id]
        self.fleet.note(assignment.worker.device, outcome)
        return Settle(assignment, outcome, reason)

    def settle(self, assignment: Assignment, outcome: Outcome, reason: str) -> None:
        self.actions.append(self.close(assignment, outcome, reason))

    def cancel_assignments(self, job: Job, reason: str) -> None:
        for assignment in list(job.assignments.values()):
            self.settle(assignment, Outcome.CANCELLED, reason)
        job.round = None

    def record_scores(self, job: Job, scorers: list[Assignment]) -> None:
        settled = tuple(self.close(assignment, Outcome.ACCEPTED) for assignment in scorers)
        self.actions.append(RecordScores(job.id, settled))
        self.cancel_assignments(job, "the evaluation is over")
        job.unscored.clear()

    def hurry(self, assignment: Assignment) -> None:
        if not assignment.hurried and not self.jobs[assignment.job].rules.equal_work:
            assignment.hurried = True
            self.actions.append(Hurry(assignment))

    def strike(self, job: Job, worker: Worker, reason: str) -> None:
        """One bad round counts once against a device, however many GPUs it has."""
        if job.struck.setdefault(worker.device, worker) == worker and self.fleet.strike(worker.device):
            self.actions.append(Quarantine(worker, f"it kept sending bad updates, last: {reason}"))

    def move(self, job: Job, state: JobState, reason: str = "", code: JobCode = JobCode.NONE) -> None:
        job.state = state
        job.explain(reason, code)
        # The state is saved first. After a crash, what an ended job left open is cancelled at start.
        self.actions.append(SaveJob(job.id, state, reason, code, job.target, job.rounds))
        if state.ended:
            self.cancel_assignments(job, f"the job is {state}")
            del self.jobs[job.id]
