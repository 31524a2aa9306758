"""The part of a job that a worker needs, with every choice made. Its JSON leaves out no default."""

from __future__ import annotations

import json
from typing import Dict, List, Literal, Optional, TypeVar, Union

from pydantic import Field, ValidationError

from potluck.data.options import Options
from potluck.errors import Code, PotluckError
from potluck.frozen import Frozen
from potluck.inputs.arrays import ArrayInputs
from potluck.inputs.conversation import ConversationInputs
from potluck.inputs.series import SeriesInputs
from potluck.inputs.table import TableInputs
from potluck.inputs.targets import Targets
from potluck.inputs.text import DocumentInputs, TextInputs
from potluck.job.code import CodeSpec, Outline, Shipped
from potluck.job.flower_app import App
from potluck.job.spec import CompressionSpec, ModelSpec, PrivacySpec, Training
from potluck.tasks import NAMES, Task, task_named

AnyInputs = Union[ArrayInputs, TableInputs, SeriesInputs, TextInputs, DocumentInputs, ConversationInputs]


class Recipe(Frozen):
    format: Literal[2]
    task_name: str = Field(pattern=f"^({'|'.join(NAMES)})$")
    model: ModelSpec
    inputs: AnyInputs = Field(discriminator="kind")
    targets: Targets
    options: Options  # for reading a device's own data
    seed: int
    train: Training
    compression: CompressionSpec
    # The name that devices offer their data under; None for served data.
    local: Optional[str] = None
    keep_residual: bool = True
    # The share of its local data that a device scores the model on, and does not train on.
    holdout: Optional[float] = None
    own_methods: bool = False  # a model's own loss() and metrics() are used
    guessing_loss: Optional[float] = None  # a training loss no lower than this shows no skill
    exact_buffers: bool = True  # float64 ones stay so
    privacy: Optional[PrivacySpec] = None
    most_updates: Optional[int] = None  # of one device, for the epsilon of the level "device"

    @property
    def task(self) -> Task:
        return task_named(self.task_name)(self.inputs, self.targets, self.train.loss)

    @property
    def served(self) -> bool:
        return not self.local

    @property
    def local_seconds(self) -> float | None:
        return self.train.local_seconds

    def dump(self) -> str:
        return self.model_dump_json()

    @classmethod
    def parse(cls, text: str) -> Recipe:
        return _parsed(cls, text)


class CodeRecipe(Frozen):
    """Of a job whose owner's script builds, trains and scores the model."""

    format: Literal[2]
    code: CodeSpec
    bundle: Shipped
    files: List[str]  # in the bundle
    commits: Dict[str, str]  # of the models from the Hub
    seed: int
    compression: CompressionSpec
    local_seconds: Optional[float]
    local: Optional[str]
    data: Optional[Shipped]  # if it is served
    shard_count: int
    keep_residual: bool = True
    outline: Optional[Outline] = None  # once a device has sent the first model
    app: Optional[App] = None
    privacy: Optional[PrivacySpec] = None
    most_updates: Optional[int] = None

    @property
    def served(self) -> bool:
        return self.data is not None

    @property
    def shipped(self) -> list[Shipped]:
        return [self.bundle, *filter(None, [self.data])]

    def dump(self) -> str:
        return self.model_dump_json()


AnyRecipe = Union[Recipe, CodeRecipe]
_Kind = TypeVar("_Kind", Recipe, CodeRecipe)


def is_secure(recipe: AnyRecipe) -> bool:
    return bool(recipe.privacy and recipe.privacy.secure_aggregation)


def noise_level(recipe: AnyRecipe) -> Literal["device", "sample"] | None:
    return recipe.privacy.noise_level if recipe.privacy else None


def parse_recipe(text: str) -> AnyRecipe:
    return _parsed(CodeRecipe, text) if "code" in json.loads(text) else _parsed(Recipe, text)


def _parsed(kind: type[_Kind], text: str) -> _Kind:
    try:
        return kind.model_validate_json(text)
    except ValidationError as error:
        key = ".".join(str(part) for part in error.errors()[0]["loc"])
        raise PotluckError(
            f'this version does not understand the setting "{key}". Upgrade Potluck.', Code.NEEDS_UPGRADE
        ) from None
