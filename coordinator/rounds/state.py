"""What the scheduler knows. Times are seconds on whichever clock its caller uses."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from coordinator.states import JobCode, JobState
from potluck.job.quantities import FEWEST_MACHINES
from potluck.job.spec import RoundSpec

REMEMBERED_ROUNDS = 8  # the deadline is learnt from so many


class Worker(NamedTuple):
    device: str
    slot: int


@dataclass
class Device:
    """A device that is approved and online."""

    id: str
    name: str
    features: frozenset[str]
    slots: int = 1
    offers: frozenset[str] = frozenset()
    resting: str = ""
    quarantined: bool = False


@dataclass
class Standing:
    """What a device has shown of itself, over all jobs and connections."""

    reliability: float = 1.0
    strikes: float = 0.0


@dataclass(frozen=True)
class Rules:
    round: RoundSpec
    seed: int = 0
    features: frozenset[str] = frozenset()
    local: str | None = None
    shard_samples: tuple[int, ...] = ()
    # The strategy's own limits on the updates in one step.
    min_updates: int = 1
    max_updates: int | None = None
    # Strategies that compare updates need the same work in each, and take no late ones.
    equal_work: bool = False
    # Updates are seen only as a sum, of one from each machine. None can be late.
    secure: bool = False
    # A private job must not choose devices by anything that follows from their data.
    blind: bool = False
    # The coordinator adds noise to each round's mean.
    noisy: bool = False
    # Every how many rounds the coordinator scores the model; 0 if it has no test set.
    evaluate_every: int = 0
    # Whether the devices score it instead.
    holdout: bool = False
    # An owner's script. A device gives its first model, as the one assignment of round 0.
    own_code: bool = False
    # A Flower app, which decides itself who gets what, and when a round ends.
    app: bool = False

    @property
    def min_devices(self) -> int:
        return max(self.round.min_devices, self.min_updates)

    @property
    def fewest_scorers(self) -> int:
        return FEWEST_MACHINES if self.secure else 1

    @property
    def max_staleness(self) -> int:
        return 0 if self.equal_work or self.secure else self.round.max_staleness


@dataclass(frozen=True)
class Message:
    """Of a Flower app, to one device."""

    node: int
    round: int
    type: str
    group: str
    ttl: float
    partition: int
    partitions: int
    fingerprint: str  # of its content, as the app gave it
    blobs: Sequence[tuple[str, int]]  # its content, then the links that build its model; each with its size
    plain: int  # its size with no compression
    lossy: bool

    @property
    def category(self) -> str:
        return self.type.partition(".")[0]

    @property
    def is_work(self) -> bool:
        return self.category in ("train", "query")


@dataclass
class Assignment:
    id: int
    job: str
    round: int
    worker: Worker
    issued: float
    shards: tuple[int, ...] = ()
    evaluate_only: bool = False
    received: bool = False
    hurried: bool = False
    slowed: float = 0.0  # the seconds that its volunteer's limits on traffic cost it
    # Issued before a restart of the coordinator, so the device may never have heard of it.
    restored: bool = False
    speed: float | None = None
    loss: float | None = None
    scored: bool = True  # a script need not score
    message: Message | None = None
    queued: bool = False  # a message that waits for the device to answer an earlier one
    excused: float = -math.inf  # until then, its device was starting the app
    lost_at: float = math.inf  # unless its device is back by then


@dataclass
class Record:
    """What one worker has shown in one job."""

    speed: float | None = None  # samples a second, with encoding and upload counted
    loss: float | None = None
    last_round: int = 0
    shards: frozenset[int] = frozenset()
    failures: int = 0
    retry_at: float = 0.0
    trouble: str = ""
    declined: bool = False
    blames_job: bool = False
    spent: bool = False  # it declined since its privacy budget is used up


@dataclass
class Round:
    started: float
    deadline: float
    cohort: dict[int, Worker] = field(default_factory=dict)
    quorum_at: float | None = None
    earlier: float = 0.0  # how long it had been open when its clock last started over


@dataclass
class Job:
    id: str
    name: str
    # Until the job is prepared, its rules lack what only the model can tell.
    rules: Rules
    rounds: int
    target: int  # the round after which it stops, for now
    state: JobState = JobState.QUEUED
    reason: str = ""
    code: JobCode = JobCode.NONE
    prepared: bool = True
    committed: int = 0
    unscored: set[int] = field(default_factory=set)  # rounds whose evaluation is owed
    last_due: int = 0  # the latest round that the coordinator was to score
    assignments: dict[int, Assignment] = field(default_factory=dict)  # those with no outcome yet
    round: Round | None = None
    preparing: bool = False
    aggregating: tuple[int, ...] = ()
    last_started: float | None = None
    used: float = 0.0  # worker-seconds, for sharing the fleet
    plateau: int | None = None  # the best round, once the job is stopping early
    excused: float = -math.inf  # until then, delays were the coordinator's fault
    durations: deque[float] = field(default_factory=lambda: deque(maxlen=REMEMBERED_ROUNDS))
    records: dict[Worker, Record] = field(default_factory=dict)
    diverged: dict[Worker, str] = field(default_factory=dict)  # since the last commit
    # Likewise: secure sums that were given up, and how many of those were absurd.
    given_up: int = 0
    absurd: int = 0
    struck: dict[str, Worker] = field(default_factory=dict)  # likewise: each device's first worker at fault
    drained_at: float | None = None  # since then, too few devices have had privacy budget left
    unscorable_at: float | None = None  # since then, too few have been there for the last secure score

    # Of a Flower app.
    answered: bool = False  # some device has done its work
    fault: str = ""  # how one last failed at that
    wants_nodes: bool = False

    @property
    def at_target(self) -> bool:
        return self.committed >= self.target

    @property
    def received(self) -> list[Assignment]:
        return [assignment for assignment in self.assignments.values() if assignment.received]

    @property
    def working(self) -> list[Assignment]:
        return [assignment for assignment in self.assignments.values() if not assignment.received]

    def is_only_ready(self, assignment: Assignment) -> bool:
        """Its values wait in its device's memory for a secure sum, so it counts only while that is there."""
        return bool(
            self.rules.secure
            and assignment.received
            and assignment.round
            and assignment.id not in self.aggregating
        )

    def explain(self, reason: str, code: JobCode = JobCode.NONE) -> None:
        self.reason, self.code = reason, code

    def record(self, worker: Worker) -> Record:
        return self.records.setdefault(worker, Record(last_round=self.committed))
