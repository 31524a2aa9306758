"""What can happen to the scheduler."""

from dataclasses import dataclass, field

from coordinator.rounds.state import Device, Job, Message, Rules
from coordinator.states import JobCode, Outcome


@dataclass(frozen=True)
class Tick:
    """Time has passed."""


@dataclass(frozen=True)
class Restarted:
    """These devices were online when the coordinator last ran."""

    expected: frozenset[str]


@dataclass(frozen=True)
class DeviceOnline:
    device: Device
    held: frozenset[int] = frozenset()


@dataclass(frozen=True)
class DeviceOffline:
    device: str


@dataclass(frozen=True)
class DeviceResting:
    device: str
    reason: str  # empty once it works again


@dataclass(frozen=True)
class DeviceRemoved:
    """Revoked, or left for good."""

    device: str
    reason: str


@dataclass(frozen=True)
class DeviceReleased:
    device: str


@dataclass(frozen=True)
class DevicesForgotten:
    """Ephemeral ones, which the registry no longer has."""

    devices: tuple[str, ...]


@dataclass(frozen=True)
class PendingDevices:
    count: int


@dataclass(frozen=True)
class JobAdded:
    job: Job


@dataclass(frozen=True)
class JobPrepared:
    job: str
    rules: Rules


@dataclass(frozen=True)
class DescriptionFailed:
    """A device could not say what its data holds."""

    job: str
    device: str
    outcome: Outcome
    reason: str


@dataclass(frozen=True)
class JobUnprepared:
    """Too few devices have described their data, or the first model that one has sent is rejected."""

    job: str
    rejection: str = ""


@dataclass(frozen=True)
class JobResumed:
    job: str
    more_rounds: int | None = None  # None: to the job's end
    total_rounds: int | None = None


@dataclass(frozen=True)
class JobChanged:
    """It is ignored while the job is being prepared, or if that has ended since `prepared` was read."""

    job: str
    rules: Rules
    prepared: bool
    rounds: int | None = None


@dataclass(frozen=True)
class JobStopped:
    """Its sweep has no more use for it."""

    job: str
    reason: str


@dataclass(frozen=True)
class JobPaused:
    job: str


@dataclass(frozen=True)
class JobCancelled:
    job: str


@dataclass(frozen=True)
class JobFailed:
    job: str
    reason: str
    code: JobCode = JobCode.NONE


@dataclass(frozen=True)
class UpdateArrived:
    """A well-formed update lies in the store."""

    assignment: int
    trained: float = 1
    loss: float = 1.0
    download_seconds: float = 0.0
    scored: bool = True


@dataclass(frozen=True)
class AssignmentSlowed:
    """Its transfers take so long, at its volunteer's limits."""

    assignment: int
    seconds: float


@dataclass(frozen=True)
class AssignmentFailed:
    assignment: int
    outcome: Outcome
    reason: str
    blames_job: bool = False  # its script has failed
    spent: bool = False  # its privacy budget


@dataclass(frozen=True)
class Aggregated:
    """If `stepped`, the next model's blobs are written, and wait for `Commit`."""

    job: str
    rejected: dict[int, str] = field(default_factory=dict)
    stepped: bool = True
    # Updates that our own disk has lost. With any of these there is no step.
    lost: frozenset[int] = frozenset()
    # Of a secure sum: those that dropped out of it, or why there is none.
    dropped: frozenset[int] = frozenset()
    given_up: str = ""
    absurd: bool = False


@dataclass(frozen=True)
class JobPlateaued:
    job: str
    best: int


@dataclass(frozen=True)
class Evaluated:
    job: str
    round: int


@dataclass(frozen=True)
class MessagesSent:
    """By a Flower app. Each comes with its device."""

    job: str
    messages: tuple[tuple[str, Message], ...]


@dataclass(frozen=True)
class AppStarting:
    """The device is still installing or importing the app."""

    job: str
    assignment: int


@dataclass(frozen=True)
class AppPolled:
    job: str
    in_vain: bool  # it keeps getting the same nodes, and sends them nothing


@dataclass(frozen=True)
class AppEnded:
    job: str
    rounds: int
    failure: str = ""


AppEvent = MessagesSent | AppStarting | AppPolled | AppEnded
DeviceEvent = (
    Restarted
    | DeviceOnline
    | DeviceOffline
    | DeviceResting
    | DeviceRemoved
    | DeviceReleased
    | DevicesForgotten
    | PendingDevices
)
JobEvent = (
    JobPrepared
    | DescriptionFailed
    | JobUnprepared
    | JobResumed
    | JobChanged
    | JobStopped
    | JobPaused
    | JobCancelled
    | JobFailed
    | Aggregated
    | JobPlateaued
    | Evaluated
)
Event = (
    Tick | DeviceEvent | JobAdded | JobEvent | AppEvent | UpdateArrived | AssignmentSlowed | AssignmentFailed
)
