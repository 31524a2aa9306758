"""The tables. Times are Unix seconds, and blobs are named by their SHA-256 in hex."""

import time
from typing import Annotated, Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Dialect,
    Double,
    ForeignKey,
    Index,
    MetaData,
    Text,
    TypeDecorator,
    false,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

Big = Annotated[int, mapped_column(BigInteger)]
Created = Annotated[float, mapped_column(default=time.time)]
JobKey = Annotated[str, mapped_column(ForeignKey("jobs.id"), primary_key=True)]
SweepKey = Annotated[str, mapped_column(ForeignKey("sweeps.id"), primary_key=True)]
Place = Annotated[int, mapped_column(primary_key=True, autoincrement=False)]


class _Text(TypeDecorator[str]):
    """PostgreSQL refuses text with a NUL in it."""

    impl, cache_ok = Text, True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\ufffd")


class Table(DeclarativeBase):
    # Named constraints can be altered by later migrations, on SQLite too.
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map = {str: _Text, float: Double, dict[str, Any]: JSON}  # noqa: RUF012


class MetadataRow(Table):
    """There is one row."""

    __tablename__ = "custody"
    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    # Its store carries the same label. Both have none for as long as they stay together in a home.
    label: Mapped[str | None]
    # The coordinator that last took PostgreSQL's lock.
    leader: Mapped[str | None]
    # Of the key that its devices trust, in hex.
    pin: Mapped[str | None]


class InviteRow(Table):
    __tablename__ = "invites"
    id: Mapped[str] = mapped_column(primary_key=True)
    secret_hash: Mapped[str] = mapped_column(unique=True)
    uses: Mapped[int]
    used: Mapped[int] = mapped_column(default=0)
    revoked: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[Created]
    expires_at: Mapped[float]

    @property
    def state(self) -> str:
        if self.revoked:
            return "revoked"
        if self.used >= self.uses:
            return "used up"
        return "expired" if self.expires_at <= time.time() else "valid"


class DeviceRow(Table):
    __tablename__ = "devices"
    id: Mapped[str] = mapped_column(primary_key=True)
    public_key: Mapped[bytes]
    name: Mapped[str]
    admission: Mapped[str]
    reason: Mapped[str] = mapped_column(default="")
    hardware: Mapped[dict[str, Any]]
    offers: Mapped[dict[str, Any]]
    temperature: Mapped[float | None]
    ephemeral: Mapped[bool] = mapped_column(default=False, server_default=false())
    created_at: Mapped[Created]
    last_seen: Mapped[Created]


class ConnectionRow(Table):
    __tablename__ = "connections"
    id: Mapped[int] = mapped_column(primary_key=True)
    device_id: Mapped[str] = mapped_column(ForeignKey("devices.id", ondelete="CASCADE"), index=True)
    started_at: Mapped[Created]
    ended_at: Mapped[float | None] = mapped_column(index=True)
    end_reason: Mapped[str | None]


class JobRow(Table):
    __tablename__ = "jobs"
    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(index=True)
    state: Mapped[str]
    reason: Mapped[str] = mapped_column(default="")
    code: Mapped[str] = mapped_column(default="", server_default="")
    # With every choice made, from when it has a recipe. `given` is what its owner wrote.
    settings: Mapped[dict[str, Any]]
    given: Mapped[dict[str, Any]] = mapped_column(default=dict, server_default="{}")
    choices: Mapped[str] = mapped_column(default="", server_default="")
    notices: Mapped[list[str]] = mapped_column(JSON, default=list, server_default="[]")
    # For "train", "test", "model" and "weights": the hashes of the files that were submitted.
    sources: Mapped[dict[str, Any]]
    # The names of the test files, if those wait for the devices' sums before they become shards.
    waiting_files: Mapped[list[str]] = mapped_column(JSON, default=list, server_default="[]")
    rounds: Mapped[int]
    target: Mapped[int]
    committed: Mapped[int] = mapped_column(default=0)
    train_manifest: Mapped[str | None]
    test_manifest: Mapped[str | None]
    # Blobs of JSON. Both are null until the devices have described their data.
    recipe: Mapped[str | None]
    recipe_format: Mapped[int] = mapped_column(default=2, server_default="1")
    layout: Mapped[str | None]
    sweep: Mapped[str | None]
    created_at: Mapped[Created]


class ChangeRow(Table):
    """What `coordinator set` has changed. The job's own row has its latest settings."""

    __tablename__ = "changes"
    job_id: Mapped[JobKey]
    place: Mapped[Place]
    round: Mapped[int]  # the first that it applies to
    keys: Mapped[dict[str, Any]]  # their new values, by names like "train.lr"
    # What held until then, which late updates and replays need.
    settings: Mapped[dict[str, Any]]
    recipe: Mapped[str | None]


class SweepRow(Table):
    __tablename__ = "sweeps"
    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    title: Mapped[str]  # its jobs have it as their `sweep`
    max_parallel: Mapped[int]
    rung: Mapped[int | None]  # the round after which its worse half is stopped next
    state: Mapped[str]  # running, finished or cancelled
    created_at: Mapped[Created]


class MemberRow(Table):
    __tablename__ = "sweep_members"
    sweep_id: Mapped[SweepKey]
    place: Mapped[Place]
    job_id: Mapped[str]  # chosen before the job exists, so that no restart submits it twice
    point: Mapped[dict[str, Any]]  # its values of the keys that are swept
    submission: Mapped[dict[str, Any]]
    refusal: Mapped[str] = mapped_column(default="")
    dropped: Mapped[bool] = mapped_column(default=False)


class SweepFileRow(Table):
    """Keeps an upload in the store, until its sweep has ended."""

    __tablename__ = "sweep_files"
    sweep_id: Mapped[SweepKey]
    blob: Mapped[str] = mapped_column(primary_key=True)


class HeartbeatRow(Table):
    """What the coordinator knows in memory only, as it last noted it for the dashboard. There is one row."""

    __tablename__ = "pulse"
    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    at: Mapped[float]
    running: Mapped[bool]
    # By job: its "reason" and "code" after so many "committed" rounds, and who is "left_out".
    jobs: Mapped[dict[str, Any]]
    # By device: why it takes no work.
    resting: Mapped[dict[str, Any]]


class ShardRow(Table):
    """Keeps a job's shards and other files in the store."""

    __tablename__ = "shards"
    job_id: Mapped[JobKey]
    split: Mapped[str] = mapped_column(primary_key=True)
    blob: Mapped[str] = mapped_column(primary_key=True)


class RoundRow(Table):
    __tablename__ = "rounds"
    job_id: Mapped[JobKey]
    number: Mapped[int] = mapped_column(primary_key=True)
    devices: Mapped[int]
    samples: Mapped[Big]
    train_loss: Mapped[float | None]  # a Flower app need not give one
    test_loss: Mapped[float | None]
    test_accuracy: Mapped[float | None]
    metrics: Mapped[dict[str, Any] | None]
    # The job's [evaluate] metric, with a sign that makes the higher one the better.
    merit: Mapped[float | None]
    # Each class's scores and the confusion matrix, for as long as the round's model is kept.
    details: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    guessing: Mapped[bool] = mapped_column(default=False, server_default=false())
    score_due: Mapped[bool]
    # What the scores cover. The coordinator's own test set has no devices, and a crowd no ids.
    scored_samples: Mapped[Big | None]
    scored_devices: Mapped[int | None]
    scored_by: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    # Fewer took part in it than [round] min_devices.
    short: Mapped[bool] = mapped_column(default=False, server_default=false())
    bytes_up: Mapped[Big]
    bytes_down: Mapped[Big]
    bytes_data: Mapped[Big]
    bytes_uncompressed: Mapped[Big]
    seconds: Mapped[float]
    committed_at: Mapped[Created]


class CheckpointRow(Table):
    """The model after a round; version 0 is the first model. A blob that is no longer kept is null."""

    __tablename__ = "checkpoints"
    job_id: Mapped[JobKey]
    version: Mapped[int] = mapped_column(primary_key=True)
    master: Mapped[str | None]
    published: Mapped[str | None]
    published_hash: Mapped[str]
    strategy_state: Mapped[str | None]
    # From the published version before this one.
    delta: Mapped[str | None]
    delta_size: Mapped[Big] = mapped_column(default=0)
    guide: Mapped[str | None]  # for the secure round that starts from it
    # The typical norm of the updates that made it, which the next ones are compared with.
    update_norm: Mapped[float | None]
    # The highest of those so far.
    peak_norm: Mapped[float | None]
    # It follows from the version before it, by its logged updates. Otherwise its blobs are all there is.
    logged: Mapped[bool] = mapped_column(default=False)
    exportable: Mapped[bool] = mapped_column(default=True)


class LoggedUpdateRow(Table):
    """An update as it went into a version, kept until no replay needs it."""

    __tablename__ = "logged_updates"
    job_id: Mapped[JobKey]
    version: Mapped[int] = mapped_column(primary_key=True)
    place: Mapped[int] = mapped_column(primary_key=True)  # in the sum
    blob: Mapped[str]
    base_version: Mapped[int]
    samples: Mapped[Big]
    loss: Mapped[float]
    coefficient: Mapped[float]


class AssignmentRow(Table):
    __tablename__ = "assignments"
    __table_args__ = (
        Index(None, "job_id", "round"),
        Index(None, "device_id", "job_id", "slot", "id"),
        # Holds all that the devices' totals need, so that they never read the rows.
        Index(
            "ix_assignments_totals",
            "device_id",
            "outcome",
            "evaluate_only",
            "job_id",
            "trained",
            "train_seconds",
        ),
    )
    id: Mapped[Big] = mapped_column(primary_key=True, autoincrement=False)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id"))
    round: Mapped[int]
    device_id: Mapped[str] = mapped_column(ForeignKey("devices.id"))
    slot: Mapped[int]
    shards: Mapped[list[int]] = mapped_column(JSON)
    evaluate_only: Mapped[bool]
    outcome: Mapped[str] = mapped_column(index=True)
    reason: Mapped[str] = mapped_column(default="")
    # The round that took the update: a later one than `round` if it came late.
    counted_in: Mapped[int | None]
    issued_at: Mapped[Created]
    received_at: Mapped[float | None]
    ended_at: Mapped[float | None]
    bytes_up: Mapped[Big] = mapped_column(default=0)
    bytes_down: Mapped[Big] = mapped_column(default=0)
    bytes_data: Mapped[Big] = mapped_column(default=0)
    # From here on, known once the update has arrived.
    update_blob: Mapped[str | None]
    norm: Mapped[float] = mapped_column(default=0.0)
    buffer_norm: Mapped[float] = mapped_column(default=0.0)
    samples: Mapped[Big] = mapped_column(default=0)
    trained: Mapped[Big] = mapped_column(default=0)
    steps: Mapped[Big] = mapped_column(default=0)
    completed: Mapped[float] = mapped_column(default=0.0)
    train_loss: Mapped[float] = mapped_column(default=0.0)
    download_seconds: Mapped[float] = mapped_column(default=0.0)
    train_seconds: Mapped[float] = mapped_column(default=0.0)
    replica_hash: Mapped[str | None]
    holdout_samples: Mapped[Big] = mapped_column(default=0)
    holdout_loss: Mapped[float] = mapped_column(default=0.0)
    holdout_accuracy: Mapped[float] = mapped_column(default=0.0)
    holdout_metrics: Mapped[dict[str, Any] | None]
    holdout_terms: Mapped[float | None]
    holdout_counts: Mapped[bytes | None]
    # A Flower app's journal: the message, and what the app had been told since its last one.
    message: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    answers: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    plain_bytes: Mapped[Big | None]  # of the reply
    epsilon: Mapped[float | None]  # what its device says that the job has spent so far
