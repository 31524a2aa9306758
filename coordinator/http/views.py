"""What the HTTP API tells an owner. The OpenAPI document follows from these."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from coordinator.components import Components
from coordinator.devices.links import Link
from coordinator.jobs.assembly import Assembly
from coordinator.registry.devices import History
from coordinator.registry.retention import KEPT_MASTERS
from coordinator.registry.tables import DeviceRow, JobRow
from coordinator.states import Admission, JobCode, JobState
from potluck.job.recipe import Recipe
from potluck.transport.protocol import pairing_code


class View(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class RoundView(View):
    number: int
    devices: int
    samples: int
    train_loss: float | None  # a Flower app need not give one
    test_loss: float | None
    test_accuracy: float | None
    metrics: dict[str, float] | None
    merit: float | None  # the job's [evaluate] metric, with a sign that makes the higher one the better
    details: dict[str, Any] | None  # "classes" and "confusion", for the rounds whose model is kept
    score_due: bool
    scored_samples: int | None
    scored_devices: int | None  # null for the coordinator's own test set
    short: bool  # fewer took part than min_devices
    bytes_up: int
    bytes_down: int
    bytes_data: int
    bytes_uncompressed: int
    seconds: float
    committed_at: float


class JobSummary(View):
    id: str
    name: str
    state: JobState
    reason: str
    code: JobCode
    rounds_done: int
    rounds_target: int
    rounds_total: int
    created_at: float

    @classmethod
    def of(cls, row: JobRow, components: Components) -> "JobSummary":
        state, reason, code = JobState(row.state), row.reason, JobCode(row.code)
        if state.active and components.storage.trouble:
            state, reason = JobState.PAUSED, components.storage.trouble
        elif state.active:
            live = components.driver.view.jobs.get(row.id)
            reason, code = (
                (live.reason, live.code) if live and live.state.active else ("recording the result", code)
            )
        return cls(
            id=row.id,
            name=row.name,
            state=state,
            reason=reason,
            code=code,
            rounds_done=row.committed,
            rounds_target=row.target,
            rounds_total=row.rounds,
            created_at=row.created_at,
        )


class JobListed(JobSummary):
    disk_bytes: int | None  # if it was asked for; what jobs share counts for each


class JobChanged(JobSummary):
    from_round: int


class Deleted(View):
    id: str
    name: str
    freed_bytes: int


class ChangeView(View):
    round: int  # the first that it applies to
    keys: dict[str, Any]


class JobStatus(JobSummary):
    train_loss: float | None  # the latest, which moves during a round
    epsilon: float | None  # the most that any device has spent; null with no noise
    best_round: int | None
    stalled: bool  # paused by storage trouble, and goes on by itself
    left_out: list[str]  # devices that are online and cannot take part, with the reason
    settings: dict[str, Any]  # with every choice made
    given: dict[str, Any]  # as they were submitted
    choices: str
    notices: list[str]
    sources: dict[str, list[str]]
    changes: list[ChangeView]
    rounds: list[RoundView]


class Estimate(View):
    """In bytes. A device's figures are for one that gets all of the served data."""

    coordinator_disk: int
    device_disk: int
    first_download: int
    each_round: int  # up, and again down, for each device

    @classmethod
    def of(cls, checked: Assembly) -> "Estimate | None":
        if not checked.first:
            return None
        snapshot = checked.first.model.layout.snapshot_bytes
        served = checked.data_bytes.get("train", 0)
        return cls(
            # Beside the recent masters: the best one, the published model, and its deltas.
            coordinator_disk=sum(checked.data_bytes.values()) + (KEPT_MASTERS + 3) * snapshot,
            device_disk=served + 3 * snapshot,  # the replica and two residuals
            first_download=served + snapshot,
            each_round=checked.first.update_bytes,
        )


class Submitted(View):
    id: str | None  # null if the job was only checked
    name: str
    samples: dict[str, int]
    parameters: int | None
    input_shape: list[int] | None
    task: str | None
    choices: str  # what follows from the data and the defaults, in words
    classes: int | None  # null if the task has none
    class_names: list[str] | None
    skipped: dict[str, int]  # files and samples that are not used
    notices: list[str]
    code_sha256: str | None  # of a script's files, as devices show it
    estimate: Estimate | None  # only for a check

    @classmethod
    def of(cls, checked: Assembly, only_checked: bool) -> "Submitted":
        model = checked.first.model if checked.first else None
        recipe = model.recipe if model and isinstance(model.recipe, Recipe) else None
        return cls(
            id=None if only_checked else checked.row.id,
            name=checked.row.name,
            samples=checked.samples,
            parameters=model.layout.parameter_count if model else None,
            input_shape=list(recipe.inputs.model_shape) if recipe else None,
            task=checked.row.settings.get("task"),
            choices=checked.row.choices,
            classes=recipe.targets.size if recipe and recipe.targets.form in ("classes", "sets") else None,
            class_names=recipe.targets.names if recipe else None,
            skipped=checked.skipped,
            notices=checked.row.notices,
            code_sha256=checked.row.sources.get("code", [None])[0],
            estimate=Estimate.of(checked) if only_checked else None,
        )


class AssignmentView(View):
    id: int
    round: int
    device_id: str
    slot: int
    shards: list[int]
    outcome: str
    reason: str
    counted_in: int | None
    issued_at: float
    received_at: float | None
    ended_at: float | None
    samples: int
    trained: int
    steps: int
    download_seconds: float
    train_seconds: float
    bytes_up: int
    bytes_down: int
    bytes_data: int
    replica_hash: str | None


class ConnectionView(View):
    started_at: float
    ended_at: float | None
    end_reason: str | None


class DeviceView(View):
    id: str
    name: str
    state: Literal["pending", "online", "offline", "quarantined", "revoked", "left"]
    reason: str
    code: str
    hardware: dict[str, Any]
    data: dict[str, Any]
    temperature: float | None
    last_seen: float
    connections: int
    online_seconds: float
    longest_connection_seconds: float
    updates_accepted: int
    updates_rejected: int
    scoring_passes: int
    completion_rate: float | None
    samples: int
    samples_per_second: float | None

    @classmethod
    def of(cls, row: DeviceRow, link: Link | None, history: History, pin: bytes) -> "DeviceView":
        state: Any = row.admission
        if state == Admission.APPROVED:
            state = "online" if link else "offline"
        return cls(
            id=row.id,
            name=row.name,
            state=state,
            reason=row.reason or (link.resting if link else ""),
            code=pairing_code(pin, row.public_key),
            hardware=row.hardware,
            data=row.offers,
            temperature=link.temperature if link else row.temperature,
            last_seen=row.last_seen,
            connections=history.connections,
            online_seconds=history.online_seconds,
            longest_connection_seconds=history.longest_connection,
            updates_accepted=history.accepted,
            updates_rejected=history.rejected,
            scoring_passes=history.scored,
            completion_rate=history.completion_rate,
            samples=history.samples,
            samples_per_second=history.samples_per_second,
        )


class ObstacleView(View):
    job_id: str
    job_name: str
    reason: str


class InviteView(View):
    id: str
    state: str
    uses: int
    used: int
    expires_at: float


class NewInvite(View):
    id: str
    invite: str
    address: str
    command: str
    expires_at: float
    warning: str | None
