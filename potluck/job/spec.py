"""A job's settings. docs/jobs.md describes each key."""

from __future__ import annotations

from typing import Any, Dict, List, Literal, Optional

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)
from typing_extensions import Annotated

from potluck.data.labels import MAX_CLASSES
from potluck.data.reading import name_key
from potluck.errors import PotluckError
from potluck.job.model_names import name_problem
from potluck.text import printable
from potluck.units import parse_duration

CodecName = Literal["auto", "none", "int8", "lowrank", "topk"]
# The files that a job can name: what a submission calls each, and where the job names it.
FILE_KEYS = {
    "train": "[data] train",
    "test": "[data] test",
    "model": "[model] file",
    "weights": "[model] weights",
}


def _seconds(value: object) -> object:
    try:
        return parse_duration(value) if isinstance(value, str) else value
    except PotluckError as error:
        raise ValueError(str(error)) from None


Duration = Annotated[float, BeforeValidator(_seconds), Field(gt=0, le=1e9)]
Count = Annotated[int, Field(gt=0, le=1_000_000_000)]
Positive = Annotated[float, Field(gt=0)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class ModelSpec(Table):
    name: Optional[str] = None
    file: Optional[str] = Field(default=None, min_length=1)
    args: Dict[str, Any] = Field(default_factory=dict)
    weights: Optional[str] = Field(default=None, min_length=1)
    freeze: Optional[List[str]] = None

    @field_validator("name")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        if name is not None and (advice := name_problem(name)):
            raise ValueError(f"cannot be {shown(name)}. {advice}")
        return name

    @model_validator(mode="after")
    def _one_source(self) -> ModelSpec:
        if (self.name is None) == (self.file is None):
            raise ValueError('give exactly one of "name" and "file" (TorchScript).')
        if self.file and self.args:
            raise ValueError("a TorchScript file takes no args. Remove them.")
        return self

    @property
    def kind(self) -> str:
        """One of built-in, torchvision, hf, python and torchscript."""
        if self.name is None:
            return "torchscript"
        return self.name.partition(":")[0] if ":" in self.name else "built-in"

    def __str__(self) -> str:
        return printable(self.name or self.file or "")


def _pair(value: object) -> object:
    return [value, value] if isinstance(value, int) else value


def _list(value: object) -> object:
    return [value] if isinstance(value, (int, float)) else value


Side = Annotated[int, Field(gt=0, le=4096)]
Size = Annotated[List[Side], BeforeValidator(_pair), Field(min_length=2, max_length=2)]


class Transform(Table):
    resize: Optional[Size] = None
    crop: Optional[Size] = None
    flip: bool = False
    grey: bool = False
    mean: Optional[Annotated[List[float], BeforeValidator(_list), Field(min_length=1)]] = None
    std: Optional[Annotated[List[Positive], BeforeValidator(_list), Field(min_length=1)]] = None

    @property
    def spatial(self) -> bool:
        return bool(self.resize or self.crop or self.flip or self.grey)


class DataSpec(Table):
    train: Optional[str] = Field(default=None, min_length=1)
    local: Optional[str] = Field(default=None, pattern=r"^[\w.-]{1,64}$")
    test: Optional[str] = Field(default=None, min_length=1)
    classes: Optional[List[str]] = Field(default=None, min_length=2, max_length=MAX_CLASSES)
    label: Optional[str] = Field(default=None, min_length=1)
    columns: Optional[List[str]] = Field(default=None, min_length=1)
    transform: Optional[Transform] = None
    sequence_length: Optional[int] = Field(default=None, ge=2, le=1 << 20)

    @property
    def tokens(self) -> int:
        return self.sequence_length or 128

    @model_validator(mode="after")
    def _one_source(self) -> DataSpec:
        for key, names in (("classes", self.classes or []), ("columns", self.columns or [])):
            if len(set(map(name_key, names))) < len(names):
                raise ValueError(f"{key} has the same name twice, apart from letter case. Remove one.")
        if (self.train is None) == (self.local is None):
            raise ValueError('give exactly one of "train" (served to the devices) and "local" (their own).')
        return self


class TrainSpec(Table):
    loss: Literal["cross_entropy", "mse", "mae", "huber", "causal_lm"] = "cross_entropy"
    optimizer: Literal["sgd", "adamw"] = "sgd"
    lr: Optional[Positive] = None
    momentum: float = Field(default=0.9, ge=0, lt=1)
    weight_decay: float = Field(default=0.0, ge=0)
    batch_size: Count = 64
    local_epochs: Optional[Positive] = Field(default=None, le=1e6)
    local_steps: Optional[Count] = None
    local_seconds: Optional[Duration] = None
    schedule: Optional[Literal["constant", "cosine", "linear"]] = None
    warmup: Optional[float] = Field(default=None, ge=0, lt=1)
    keep_optimizer: Optional[bool] = None
    precision: Optional[Literal["auto", "mixed", "float32"]] = None

    @model_validator(mode="after")
    def _one_amount(self) -> TrainSpec:
        if (
            sum(amount is not None for amount in (self.local_epochs, self.local_steps, self.local_seconds))
            > 1
        ):
            raise ValueError("give only one of local_epochs, local_steps and local_seconds.")
        return self

    @property
    def targets(self) -> Literal["classes", "numbers", "tokens"]:
        return (
            "classes" if self.loss == "cross_entropy" else "tokens" if self.loss == "causal_lm" else "numbers"
        )

    def in_steps(self, steps: int) -> TrainSpec:
        return self.model_copy(update={"local_steps": steps, "local_epochs": None, "local_seconds": None})

    @property
    def learning_rate(self) -> float:
        return self.lr or (0.05 if self.optimizer == "sgd" else 0.001)

    @property
    def epochs(self) -> float | None:
        """None if a round's work is counted in steps or seconds."""
        return None if self.local_steps or self.local_seconds else self.local_epochs or 1.0


class RoundSpec(Table):
    mode: Literal["sync", "async"] = "sync"
    buffer: Optional[Count] = None
    min_devices: Count = 1
    max_devices: Optional[Count] = None
    quorum: Optional[float] = Field(default=None, gt=0, le=1)
    deadline: Optional[Duration] = None
    max_staleness: int = Field(default=4, ge=0, le=100)
    every: Optional[Duration] = None

    @model_validator(mode="after")
    def _consistent(self) -> RoundSpec:
        if self.max_devices is not None and self.max_devices < self.min_devices:
            raise ValueError("max_devices is below min_devices.")
        if self.buffer is not None and self.mode != "async":
            raise ValueError('buffer needs mode = "async".')
        return self


class StrategySpec(Table):
    name: str = "FedAvg"
    args: Dict[str, Any] = Field(default_factory=dict)


class CompressionSpec(Table):
    codec: CodecName = "auto"
    ratio: Optional[float] = Field(default=None, gt=1, le=100_000)

    @model_validator(mode="after")
    def _ratio_applies(self) -> CompressionSpec:
        if self.ratio is not None and self.codec in ("none", "int8"):
            raise ValueError(f'the codec "{self.codec}" has a fixed size. Remove ratio, or use "auto".')
        return self


class EvaluateSpec(Table):
    every: Count = 1
    max_samples: Optional[Count] = None
    holdout: Optional[float] = Field(default=None, gt=0, le=0.5)
    patience: Optional[Count] = None


class PrivacySpec(Table):
    noise_multiplier: float = Field(ge=0)
    clipping_norm: Positive


class JobSpec(Table):
    name: str = Field(default="job", min_length=1, max_length=100)
    rounds: Count = 10
    seed: int = Field(default=0, ge=0, lt=2**63)
    model: ModelSpec
    data: DataSpec
    train: TrainSpec = TrainSpec()
    round: RoundSpec = RoundSpec()
    strategy: StrategySpec = StrategySpec()
    compression: CompressionSpec = CompressionSpec()
    evaluate: EvaluateSpec = EvaluateSpec()
    privacy: Optional[PrivacySpec] = None

    @property
    def files(self) -> dict[str, str]:
        sources = self.data.train, self.data.test, self.model.file, self.model.weights
        return {key: source for key, source in zip(FILE_KEYS, sources) if source}

    @model_validator(mode="before")
    @classmethod
    def _language_defaults(cls, settings: Any) -> Any:
        model = settings.get("model") if isinstance(settings, dict) else None
        language = isinstance(model, dict) and str(model.get("name")).startswith("hf:")
        if language and isinstance(train := settings.get("train", {}), dict):
            return {
                **settings,
                "train": {"loss": "causal_lm", "optimizer": "adamw", "batch_size": 8, **train},
            }
        return settings

    @model_validator(mode="after")
    def _consistent(self) -> JobSpec:
        language = self.model.kind == "hf"
        if language != (self.train.loss == "causal_lm"):
            raise ValueError('[train] loss = "causal_lm" and an "hf:" model go together.')
        if self.data.sequence_length and not language:
            raise ValueError('[data] sequence_length is for "hf:" language models. Remove it.')
        if self.data.transform and language:
            raise ValueError("[data] transform does not apply to text. Remove it.")
        if self.data.classes and self.train.targets != "classes":
            raise ValueError(f'[data] classes does not apply to loss = "{self.train.loss}". Remove it.')
        if self.evaluate.patience and not (self.evaluate.holdout or self.data.test):
            raise ValueError("[evaluate] patience needs a score. Add [data] test, or [evaluate] holdout.")
        if self.privacy and self.train.keep_optimizer:
            raise ValueError("[privacy] covers one round's data at a time. Remove [train] keep_optimizer.")
        if self.evaluate.holdout and self.data.test:
            raise ValueError("[evaluate] holdout is for jobs with no [data] test. Remove one of them.")
        if (
            self.evaluate.holdout
            and self.data.local
            and (self.evaluate.every > 1 or self.evaluate.max_samples)
        ):
            raise ValueError(
                "[evaluate] devices score all held-out data each round. Remove every and max_samples."
            )
        if self.privacy and self.round.max_devices not in (None, self.round.min_devices):
            raise ValueError("[privacy] needs a fixed cohort. Make [round] max_devices equal to min_devices.")
        return self

    @field_validator("name")
    @classmethod
    def _plain_name(cls, name: str) -> str:
        if printable(name) != name:
            raise ValueError("must hold no control characters, and no spaces at its ends.")
        return name


def shown(value: object) -> str:
    return printable(f'"{value}"' if isinstance(value, str) else str(value), 80)
