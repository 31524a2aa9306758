"""What the scheduler asks for. Actions are carried out in order, and each before the next event."""

from dataclasses import dataclass

from coordinator.rounds.state import Assignment, Worker
from coordinator.states import JobCode, JobState, Outcome


@dataclass(frozen=True)
class Prepare:
    """Build the first model to these devices' data; answer with `JobPrepared` or `JobUnprepared`."""

    job: str
    devices: tuple[str, ...]


@dataclass(frozen=True)
class Adopt:
    """Make what this assignment sent the first model; answer with `JobPrepared` or `JobUnprepared`."""

    job: str
    assignment: int


@dataclass(frozen=True)
class Assign:
    """Record these, then send them."""

    job: str
    assignments: tuple[Assignment, ...]


@dataclass(frozen=True)
class Enqueue:
    """Record these messages of a Flower app. Each is sent when its device is free."""

    job: str
    assignments: tuple[Assignment, ...]


@dataclass(frozen=True)
class Summarise:
    """Record what a Flower app's messages show of a round."""

    job: str
    round: int
    rounds: int


@dataclass(frozen=True)
class Send:
    """One that is recorded already."""

    assignment: Assignment


@dataclass(frozen=True)
class Hurry:
    assignment: Assignment


@dataclass(frozen=True)
class Keep:
    """Record the update that has just arrived. Only then is it acknowledged."""

    assignment: Assignment


@dataclass(frozen=True)
class Settle:
    assignment: Assignment
    outcome: Outcome
    reason: str


@dataclass(frozen=True)
class Aggregate:
    """Work out the next model; answer `Aggregated` or `JobFailed`."""

    job: str
    round: int
    assignments: tuple[int, ...]


@dataclass(frozen=True)
class Commit:
    """Make the round exist, with its assignments' outcomes, in one transaction."""

    job: str
    round: int
    seconds: float
    score_due: bool
    settled: tuple[Settle, ...]


@dataclass(frozen=True)
class Evaluate:
    """Score a round that was committed with no score due; answer `Evaluated`."""

    job: str
    round: int


@dataclass(frozen=True)
class RecordScores:
    job: str
    settled: tuple[Settle, ...]


@dataclass(frozen=True)
class SaveChange:
    job: str
    round: int  # the first for which no work has been given out
    target: int
    rounds: int


@dataclass(frozen=True)
class SaveJob:
    job: str
    state: JobState
    reason: str
    code: JobCode
    target: int
    rounds: int


@dataclass(frozen=True)
class Quarantine:
    worker: Worker
    reason: str


Action = (
    Prepare
    | Adopt
    | Assign
    | Enqueue
    | Summarise
    | Send
    | Hurry
    | Keep
    | Settle
    | Aggregate
    | Commit
    | Evaluate
    | RecordScores
    | SaveChange
    | SaveJob
    | Quarantine
)
