"""Models on the Hugging Face Hub, and what their files say of them. Their own code is never fetched."""

from __future__ import annotations

import functools
import importlib
import json
import math
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from potluck.errors import Code, PassingError, PotluckError, first_line
from potluck.extras import how_to_get

SIDE_FILES = [
    "config.json",
    "*_config.json",
    "tokenizer*",
    "vocab.*",
    "merges.txt",
    "*_tokens*.json",
    "*.jinja",
    "*.model",
]
_WEIGHTS = ["model*.safetensors*"]
_EXTRA = f"models from the Hugging Face Hub need an extra: {how_to_get('hf')}."


class Repository(NamedTuple):
    name: str
    revision: str

    @classmethod
    def of(cls, reference: str) -> Repository:
        """From "hf:ORG/NAME", with "@REVISION" after it if it is not main."""
        name, _, revision = reference.partition(":")[2].partition("@")
        return cls(name, revision or "main")

    def __str__(self) -> str:
        return f"hf:{self.name}@{self.revision}"

    def folder(self, weights: bool = False) -> Path:
        """In the Hub's cache. Its name is the commit."""
        _be_quiet()
        from huggingface_hub import errors, snapshot_download

        if not re.fullmatch(r"\w[\w.-]*", self.revision):
            raise PotluckError("[model] args: revision must name a branch, a tag or a commit.")
        try:
            # With no token: a job must not be able to draw on a volunteer's private models.
            patterns = SIDE_FILES + _WEIGHTS * weights
            return Path(
                snapshot_download(self.name, revision=self.revision, allow_patterns=patterns, token=False)
            )
        except (
            errors.RepositoryNotFoundError,
            errors.RevisionNotFoundError,
            errors.HFValidationError,
        ) as error:
            raise PotluckError(
                f"cannot fetch hf:{self.name} ({first_line(error)[:200]}). Check its name, and that it is "
                "public.",
                Code.HUB_REFUSED,
            ) from None
        except Exception as error:
            raise PassingError(
                f"cannot fetch hf:{self.name} ({first_line(error)[:200]}). Check its name, and that this "
                "machine "
                "reaches the Hugging Face Hub and has room for the model.",
                Code.HUB_UNREACHABLE,
            ) from None


class Pretrained(NamedTuple):
    """What a model brings along, all from one commit."""

    repository: Repository
    config: dict[str, Any]
    # For images: the size to scale to, the part of that to take, and each channel's mean and spread.
    images: dict[str, Any] | None
    bicubic: bool

    @classmethod
    def fetch(cls, repository: Repository) -> Pretrained:
        folder = repository.folder()
        config, processor = (_read(folder / name) for name in ("config.json", "preprocessor_config.json"))
        images = _timm_images(config["pretrained_cfg"]) if "pretrained_cfg" in config else _images(processor)
        bicubic = (
            processor.get("resample") == 3
            or config.get("pretrained_cfg", {}).get("interpolation") == "bicubic"
        )
        return cls(repository._replace(revision=folder.name), config, images, bicubic)

    @property
    def writes_text(self) -> bool:
        return any(
            name.endswith(("ForCausalLM", "LMHeadModel")) for name in self.config.get("architectures") or ()
        )

    @property
    def longest(self) -> int | None:
        """The most tokens that it takes. RoBERTa and its kin keep two places for themselves."""
        places = self.config.get("max_position_embeddings") or self.config.get("n_positions")
        return places - 2 if places == 514 else places

    @property
    def width(self) -> int:
        return int(
            self.config.get("hidden_size") or self.config.get("dim") or self.config.get("n_embd") or 768
        )


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError):
        raise PotluckError(f"the model's {path.name} is damaged. Try another revision.") from None


def _timm_images(settings: dict[str, Any]) -> dict[str, Any]:
    crop = list(settings["input_size"][1:])
    resize = [math.floor(side / settings.get("crop_pct", 1.0)) for side in crop]
    return {"resize": resize, "crop": crop, "mean": settings["mean"], "std": settings["std"]}


def _images(processor: dict[str, Any]) -> dict[str, Any] | None:
    def pair(size: Any) -> list[int]:
        if isinstance(size, dict):
            return [size["height"], size["width"]] if "height" in size else [size["shortest_edge"]] * 2
        return [size] * 2 if isinstance(size, int) else list(size)

    if not processor.get("size"):
        return None
    resize = crop = pair(processor["size"])
    if processor.get("crop_size") and processor.get("do_center_crop", True):
        crop = pair(processor["crop_size"])
    elif processor.get("crop_pct") and max(crop) < 384:
        resize = [int(side / processor["crop_pct"]) for side in crop]
    scaling = {"mean": processor.get("image_mean"), "std": processor.get("image_std")}
    return {
        "resize": [*map(max, resize, crop)],
        "crop": crop,
        **(scaling if processor.get("do_normalize", True) else {}),
    }


def _be_quiet() -> None:
    for quiet in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_PROGRESS_BARS"):
        os.environ.setdefault(quiet, "1")


def import_libraries(*names: str) -> Any:
    """Gives transformers, once it and the others are seen to be there."""
    _be_quiet()
    try:
        transformers, *_ = (importlib.import_module(name) for name in ("transformers", *names))
    except ImportError:
        raise PotluckError(_EXTRA) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def whole_cause(error: Exception) -> str:
    """These libraries spread one sentence over several lines."""
    return " ".join(str(error).split())[:600].rstrip(". ")


@functools.lru_cache(maxsize=1)
def load_tokenizer(folder: Path) -> Any:
    try:
        return import_libraries().AutoTokenizer.from_pretrained(str(folder), trust_remote_code=False)
    except (OSError, ValueError, KeyError, TypeError, ImportError) as error:
        raise PotluckError(f"the model's tokeniser cannot be loaded: {whole_cause(error)}.") from None
