"""A job's settings. docs/jobs.md describes each key."""

from __future__ import annotations

from typing import Any, Dict, List, Literal, Optional, Union

from pydantic import (
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)
from typing_extensions import Annotated

from potluck import tasks
from potluck.data.names import MAX_CLASSES, name_key, spelling
from potluck.frozen import Frozen
from potluck.inputs.transform import Transform
from potluck.job.code import CodeSpec
from potluck.job.model_names import name_problem
from potluck.job.quantities import FEWEST_MACHINES, Count, Duration, Positive
from potluck.text import printable, suggest

CodecName = Literal["auto", "none", "int8", "lowrank", "topk"]
# The files that a job can name: what a submission calls each, and where the job names it.
FILE_KEYS = {
    "train": "[data] train",
    "test": "[data] test",
    "model": "[model] file",
    "weights": "[model] weights",
    "code": "[code] run",
}
DEFAULT_ROUNDS = 10
USUAL_DELTA = 1e-5
_ONE_MODEL = 'give exactly one of "name" and "file" (TorchScript).'
_ONE_DATA = 'give exactly one of "train" (served to the devices) and "local" (their own).'
# A script does its own reading, training and scoring, so of these tables it takes only these keys.
_BESIDE_CODE = {
    "model": {"weights"},
    "data": {"train", "local"},
    "train": {"local_seconds"},
    "evaluate": {"metric", "goal", "patience"},
}
# A Flower app also has its own strategy, rounds and deadlines.
_BESIDE_AN_APP: dict[str, set[str]] = {
    "model": set(),
    "data": {"train", "local"},
    "train": set(),
    "round": {"min_devices"},
    "strategy": set(),
    "evaluate": set(),
}
_LOWER_IS_BETTER = ("loss", "err", "mse", "mae", "mape", "perplexity")


def _list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _texts(value: object) -> object:
    return [str(item) if type(item) is int else item for item in value] if isinstance(value, list) else value


Names = Annotated[List[Annotated[str, Field(min_length=1)]], BeforeValidator(_list), Field(min_length=1)]


class ModelSpec(Frozen):
    name: Optional[str] = None
    file: Optional[str] = Field(default=None, min_length=1)
    args: Dict[str, Any] = Field(default_factory=dict)
    weights: Optional[str] = Field(default=None, min_length=1)
    freeze: Optional[List[str]] = None
    tune: Optional[Literal["all", "lora", "head"]] = None

    @field_validator("name")
    @classmethod
    def _known(cls, name: str | None) -> str | None:
        if name is not None and (advice := name_problem(name)):
            raise ValueError(f"cannot be {shown(name)}. {advice}")
        return name

    @field_validator("weights")
    @classmethod
    def _well_named(cls, weights: str | None) -> str | None:
        if weights and weights.startswith("hf:") and (advice := name_problem(weights.partition("@")[0])):
            raise ValueError(advice)
        return weights

    @property
    def hub_weights(self) -> str | None:
        """Weights that each machine fetches for itself."""
        return self.weights if (self.weights or "").startswith("hf:") else None

    @property
    def job_weights(self) -> str | None:
        """The job that it starts from, with "@best" or "@ROUND" if that is given."""
        return self.weights[4:] if self.weights and self.weights.startswith("job:") else None

    @model_validator(mode="after")
    def _one_source(self) -> ModelSpec:
        if self.name and self.file:
            raise ValueError(_ONE_MODEL)
        if self.file and self.args:
            raise ValueError("a TorchScript file takes no args. Remove them.")
        return self

    @property
    def kind(self) -> str:
        """One of built-in, torchvision, hf, python and torchscript."""
        if self.name is None:
            return "torchscript"
        return self.name.partition(":")[0] if ":" in self.name else "built-in"

    @property
    def sized_by_job(self) -> bool:
        """It is built in, and its size hangs on its args and the data."""
        return self.name in ("mlp", "lenet", "cnn")

    def __str__(self) -> str:
        return printable(self.name or self.file or "")


class DataSpec(Frozen):
    train: Optional[str] = Field(default=None, min_length=1)
    local: Optional[str] = Field(default=None, pattern=r"^[\w.-]{1,64}$")
    test: Optional[str] = Field(default=None, min_length=1)
    classes: Optional[
        Annotated[List[str], BeforeValidator(_texts), Field(min_length=2, max_length=MAX_CLASSES)]
    ] = None
    label: Optional[Union[Annotated[str, Field(min_length=1)], Names]] = None
    columns: Optional[Names] = None
    ignore: Optional[Names] = None
    categorical: Optional[Names] = None
    header: Optional[Names] = None
    scale: Optional[bool] = None
    transform: Optional[Transform] = None
    sequence_length: Optional[int] = Field(default=None, ge=2, le=1 << 20)
    window: Optional[int] = Field(default=None, gt=0, le=100_000)
    horizon: Optional[int] = Field(default=None, gt=0, le=100_000)
    time: Optional[str] = Field(default=None, min_length=1)
    series: Optional[Names] = None

    @property
    def labels(self) -> list[str] | None:
        return [self.label] if isinstance(self.label, str) else self.label

    @model_validator(mode="after")
    def _one_source(self) -> DataSpec:
        lists = {
            "label": self.labels,
            "columns": self.columns,
            "header": self.header,
            "classes": self.classes,
        }
        for key, names in lists.items():
            if names and len(set(map(spelling if key == "classes" else name_key, names))) < len(names):
                raise ValueError(f"{key} has the same name twice. Remove one.")
        if self.train and self.local:
            raise ValueError(_ONE_DATA)
        return self


class TrainSpec(Frozen):
    """What is None is chosen once the data is known. A recipe has it all."""

    loss: Optional[str] = None
    optimizer: Optional[Literal["sgd", "nlms", "adam", "adamw"]] = None
    lr: Optional[Positive] = None
    head_lr: Optional[Positive] = None
    momentum: Optional[float] = Field(default=None, ge=0, lt=1)
    weight_decay: float = Field(default=0.0, ge=0)
    batch_size: Optional[Count] = None
    clip_grad_norm: Optional[float] = Field(default=None, ge=0)
    class_weights: Optional[Union[Literal["balanced"], List[Positive]]] = None
    logit_adjustment: Optional[bool] = None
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
    def epochs(self) -> float | None:
        """None if a round's work is counted in steps or seconds."""
        return None if self.local_steps or self.local_seconds else self.local_epochs or 1.0


class Training(TrainSpec):
    """With every choice made."""

    loss: str
    optimizer: Literal["sgd", "nlms", "adam", "adamw"]
    lr: Positive
    momentum: float
    batch_size: Count
    class_weights: None = None  # they are with the targets

    def in_steps(self, steps: int) -> Training:
        return self.model_copy(update={"local_steps": steps, "local_epochs": None, "local_seconds": None})


class RoundSpec(Frozen):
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


class StrategySpec(Frozen):
    name: str = "FedAvg"
    args: Dict[str, Any] = Field(default_factory=dict)


class CompressionSpec(Frozen):
    codec: CodecName = "auto"
    ratio: Optional[float] = Field(default=None, gt=1, le=100_000)

    @model_validator(mode="after")
    def _ratio_applies(self) -> CompressionSpec:
        if self.ratio is not None and self.codec in ("none", "int8"):
            raise ValueError(f'the codec "{self.codec}" has a fixed size. Remove ratio, or use "auto".')
        return self


class EvaluateSpec(Frozen):
    every: Count = 1
    max_samples: Optional[Count] = None
    holdout: Optional[float] = Field(default=None, gt=0, le=0.5)
    patience: Optional[Count] = None
    metric: Optional[str] = Field(default=None, min_length=1, max_length=40)
    goal: Optional[Literal["min", "max"]] = None

    def goal_for(self, metric: str) -> Literal["min", "max"]:
        return self.goal or ("min" if any(word in metric.lower() for word in _LOWER_IS_BETTER) else "max")


class PrivacySpec(Frozen):
    secure_aggregation: bool = False
    level: Optional[Literal["device", "sample"]] = None
    noise_multiplier: Optional[float] = Field(default=None, ge=0)
    clipping_norm: Optional[Positive] = None
    epsilon: Optional[Positive] = None
    delta: Optional[float] = Field(default=None, gt=0, lt=1)

    @model_validator(mode="after")
    def _consistent(self) -> PrivacySpec:
        if self.noise_level is None and (self.level or self.clipping_norm or self.delta):
            raise ValueError("give epsilon or noise_multiplier too, which say how much noise to add.")
        if self.noise_level is None and not self.secure_aggregation:
            raise ValueError("it asks for nothing. Give secure_aggregation = true, or epsilon, or remove it.")
        return self

    @property
    def noise_level(self) -> Literal["device", "sample"] | None:
        """What the noise hides; None if there is none."""
        return None if self.noise_multiplier is None and self.epsilon is None else self.level or "device"

    @property
    def clip(self) -> float:
        return self.clipping_norm or 1.0

    @property
    def risk(self) -> float:
        return self.delta or USUAL_DELTA


class JobSpec(Frozen):
    name: str = Field(default="job", min_length=1, max_length=100)
    rounds: Count = DEFAULT_ROUNDS
    seed: int = Field(default=0, ge=0, lt=2**63)
    task: Optional[str] = None
    model: ModelSpec
    data: DataSpec
    train: TrainSpec = TrainSpec()
    round: RoundSpec = RoundSpec()
    strategy: StrategySpec = StrategySpec()
    compression: CompressionSpec = CompressionSpec()
    evaluate: EvaluateSpec = EvaluateSpec()
    privacy: Optional[PrivacySpec] = None
    code: Optional[CodeSpec] = None

    @property
    def is_app(self) -> bool:
        return bool(self.code and self.code.is_app)

    @property
    def secure(self) -> bool:
        return bool(self.privacy and self.privacy.secure_aggregation)

    @property
    def noise_level(self) -> Literal["device", "sample"] | None:
        return self.privacy.noise_level if self.privacy else None

    @property
    def clips_centrally(self) -> bool:
        """The coordinator sees each update, clips it, and adds noise to the mean."""
        return self.noise_level == "device" and not self.secure

    @property
    def files(self) -> dict[str, str]:
        sources = (
            self.data.train,
            self.data.test,
            self.model.file,
            None if self.model.hub_weights or self.model.job_weights is not None else self.model.weights,
            self.code.run if self.code else None,
        )
        return {key: source for key, source in zip(FILE_KEYS, sources) if source}

    @field_validator("task")
    @classmethod
    def _known_task(cls, task: str | None) -> str | None:
        if task is not None and task not in tasks.NAMES:
            raise ValueError(f"it cannot be {shown(task)}. {suggest(task, tasks.NAMES)}")
        return task

    @model_validator(mode="before")
    @classmethod
    def _secure_or_not(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and isinstance(privacy := given.get("privacy"), dict)):
            return given
        secure, rules = privacy.get("secure_aggregation"), given.get("round", {})
        if secure is False and len(privacy) == 1:  # as a sweep has it
            return {key: value for key, value in given.items() if key != "privacy"}
        if secure is True and isinstance(rules, dict):
            return {**given, "round": {"min_devices": FEWEST_MACHINES, **rules}}
        return given

    @model_validator(mode="after")
    def _consistent(self) -> JobSpec:
        if self.secure and self.round.min_devices < FEWEST_MACHINES:
            raise ValueError(
                f"[privacy] secure_aggregation needs {FEWEST_MACHINES} machines or more, since either of two "
                "could take its own update from the sum. Raise [round] min_devices."
            )
        if self.secure and self.compression.codec == "topk":
            raise ValueError('[privacy] secure_aggregation cannot add up the codec "topk". Use "auto".')
        if self.clips_centrally and self.round.max_devices not in (None, self.round.min_devices):
            raise ValueError("[privacy] needs a fixed cohort. Make [round] max_devices equal to min_devices.")
        if self.code:
            return self._fit_for_app(self.code) if self.code.is_app else self._fit_for_code()
        if not (self.model.name or self.model.file):
            raise ValueError(f"[model]: {_ONE_MODEL}")
        if not (self.data.train or self.data.local):
            raise ValueError(f"[data]: {_ONE_DATA}")
        if self.train.loss:
            losses = dict.fromkeys(
                loss
                for name in ([self.task] if self.task else tasks.NAMES)
                for loss in tasks.task_named(name).losses
            )
            if self.train.loss not in losses:
                whose = f" for {self.task}" if self.task else ""
                raise ValueError(
                    f"[train] loss cannot be {shown(self.train.loss)}{whose}. "
                    f"{suggest(self.train.loss, losses)}"
                )
        if self.train.optimizer == "nlms" and (self.model.tune != "head" or self.model.file):
            raise ValueError('[train] optimizer = "nlms" needs [model] tune = "head", and no TorchScript.')
        if self.evaluate.metric and not (self.evaluate.holdout or self.data.test):
            raise ValueError("[evaluate] metric needs a score. Add [data] test, or [evaluate] holdout.")
        if self.evaluate.patience and not (self.evaluate.holdout or self.data.test):
            raise ValueError("[evaluate] patience needs a score. Add [data] test, or [evaluate] holdout.")
        if self.noise_level == "device" and self.train.keep_optimizer:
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
        return self

    def _keys_beyond(self, used: dict[str, set[str]]) -> list[str]:
        return ["task"] * bool(self.task) + [
            f"[{table}] {key}"
            for table, keys in used.items()
            for key in getattr(self, table).model_dump(exclude_defaults=True)
            if key not in keys
        ]

    def _fit_for_app(self, code: CodeSpec) -> JobSpec:
        unused = self._keys_beyond(_BESIDE_AN_APP) + ["[privacy]"] * bool(self.privacy)
        unused += ["[code] args"] * bool(code.args) + ["rounds"] * (self.rounds != DEFAULT_ROUNDS)
        if unused:
            raise ValueError(
                f"{unused[0]} has no effect on a Flower app. Set what the app reads in [code] config, "
                "and remove it here."
            )
        return self

    def _fit_for_code(self) -> JobSpec:
        if unused := self._keys_beyond(_BESIDE_CODE):
            scores = "test" in unused[0] or "evaluate" in unused[0]
            advice = "Score with round.score in the script" if scores else "Pass it in [code] config or args"
            raise ValueError(f"{unused[0]} has no effect beside [code]. {advice}, and remove it here.")
        if self.model.hub_weights:
            raise ValueError("beside [code], [model] weights takes a file. Name the model in [code] hub.")
        return self

    @field_validator("name")
    @classmethod
    def _plain_name(cls, name: str) -> str:
        if printable(name) != name:
            raise ValueError("must hold no control characters, and no spaces at its ends.")
        return name


def shown(value: object) -> str:
    return printable(f'"{value}"' if isinstance(value, str) else str(value), 80)
