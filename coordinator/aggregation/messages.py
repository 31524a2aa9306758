"""What the server asks of an aggregator, and what it answers."""

from pathlib import Path

from pydantic import BaseModel

from coordinator.aggregation.update import Update
from potluck.job.recipe import AnyRecipe
from potluck.job.spec import JobSpec
from potluck.models.layout import Layout


class Settings(BaseModel):
    spec: JobSpec
    recipe: AnyRecipe


class Open(Settings):
    layout: Layout
    scratch: Path


class Load(BaseModel):
    """A whole state. Without the published model it can give masters, and take no new step."""

    version: int
    master: Path
    strategy_state: Path | None
    published: Path | None


class Replay(BaseModel):
    updates: list[Update]
    coefficients: list[float]
    delta: Path | None


class Measure(BaseModel):
    update: Path
    base_version: int


class Configure(BaseModel):
    round: int
    devices: int


class Step(BaseModel):
    updates: list[Update]
    min_updates: int
    update_norm: float | None
    peak_norm: float | None
    folder: Path


class Unmask(BaseModel):
    total: Path
    weight: float
    guide: Path | None
    folder: Path


class Write(BaseModel):
    folder: Path
    whole: bool  # or the master alone


class Request(BaseModel):
    """It has one of these. With none, the aggregator lets go of its job."""

    check: JobSpec | None = None
    open: Open | None = None
    change: Settings | None = None
    load: Load | None = None
    replay: Replay | None = None
    measure: Measure | None = None
    configure: Configure | None = None
    unmask: Unmask | None = None
    step: Step | None = None
    write: Write | None = None


class Stepped(BaseModel):
    coefficients: list[float]  # of the updates that were not rejected
    published_hash: str
    update_norm: float
    train_loss: float


class Reply(BaseModel):
    norms: tuple[float, float] = (0.0, 0.0)  # of an update's parameters, and of its buffers
    absurd: str = ""  # why a secure sum is of no use
    config: dict[str, float] = {}
    rejected: dict[int, str] = {}
    stepped: Stepped | None = None
    # The SHA-256 of each file that it wrote. A file is named as the checkpoint's column is.
    written: dict[str, str] = {}
