"""A job that runs its owner's script: the [code] table, its files, and the outline of its model."""

from __future__ import annotations

import json
import re
from pathlib import PureWindowsPath
from typing import Any, Dict, List, Literal

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import BeforeValidator, Field, field_validator
from typing_extensions import Annotated

from potluck.frozen import Frozen
from potluck.job.flower_app import PROJECT_FILE
from potluck.job.quantities import Duration
from potluck.text import printable

LARGEST_BUNDLE, MOST_FILES = 10_000_000, 1000


def _words(value: object) -> object:
    numbers = (int, float)
    return (
        [str(item) if type(item) in numbers else item for item in value] if isinstance(value, list) else value
    )


class CodeSpec(Frozen):
    run: str
    args: Annotated[List[str], BeforeValidator(_words)] = Field(default_factory=list, max_length=1000)
    requirements: List[str] = Field(default_factory=list, max_length=100)
    hub: List[str] = Field(default_factory=list, max_length=20)
    config: Dict[str, Any] = Field(default_factory=dict)
    network: bool = False
    timeout: Duration = 3600.0

    @property
    def script(self) -> str:
        """Its name, in the folder that is sent."""
        return PureWindowsPath(self.run).name

    @property
    def features(self) -> frozenset[str]:
        reach = "owner-code-network" if self.network else "owner-code-sandbox"
        return frozenset(["owner-code", reach, *["python-for-flower"] * self.is_app])

    @property
    def is_app(self) -> bool:
        """A Flower app, and not a script."""
        return self.script == PROJECT_FILE

    @field_validator("run")
    @classmethod
    def _python_file(cls, run: str) -> str:
        if PureWindowsPath(run).name == PROJECT_FILE:
            return run
        if not run.lower().endswith(".py") or re.search(r"^python[\d.]* |\.py ", run):
            raise ValueError(
                f"give the path of a .py file or of a Flower app's {PROJECT_FILE}, and nothing else. "
                'A script\'s arguments go in "args".'
            )
        return run

    @field_validator("requirements")
    @classmethod
    def _from_the_index(cls, requirements: list[str]) -> list[str]:
        for text in requirements:
            try:
                if Requirement(text).url or re.search(r"\.(txt|whl|zip|gz|tar)$|[\r\n]", text):
                    raise InvalidRequirement
            except InvalidRequirement:
                raise ValueError(
                    f'"{printable(text, 80)}" is no package on the index. Write each like "lightning>=2".'
                ) from None
        return requirements

    @field_validator("hub")
    @classmethod
    def _repositories(cls, models: list[str]) -> list[str]:
        models = [re.sub("^hf:", "", model) for model in models]
        for model in models:
            if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*(@\w[\w.-]*)?", model, re.ASCII):
                raise ValueError(
                    f'"{printable(model, 80)}" is no model. Write each like "distilbert/distilgpt2".'
                )
        return models

    @field_validator("config")
    @classmethod
    def _plain(cls, config: dict[str, Any]) -> dict[str, Any]:
        try:
            json.dumps(config, allow_nan=False)
        except (TypeError, ValueError):
            raise ValueError(
                "it takes texts, finite numbers, lists and tables. Put a date in quotes."
            ) from None
        return config


class Shipped(Frozen):
    """A blob, under the name that its file had."""

    name: str = Field(pattern=r"^[^/\\:\x00-\x1f]*[^/\\:\x00-\x1f.]$")
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    size: int

    @property
    def is_folder(self) -> bool:
        return self.name.endswith(".tar")


class TensorOutline(Frozen):
    shape: List[Annotated[int, Field(ge=0)]] = Field(max_length=16)
    dtype: str = Field(pattern=r"^(bool|uint8|int(8|16|32|64)|b?float16|float32|float64)$")
    role: Literal["parameter", "buffer", "local"]
    unbounded: bool


class Outline(Frozen):
    """A script's model. Of a frozen tensor it has a few values, to tell that all devices have the same."""

    tensors: Dict[Annotated[str, Field(pattern=r"^[^/\x00-\x1f][^\x00-\x1f]{0,499}$")], TensorOutline]
    aliases: Dict[str, str]
    frozen: Dict[str, Annotated[List[float], Field(max_length=8)]]
