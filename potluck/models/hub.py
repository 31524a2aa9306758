"""A language model's files, from the Hugging Face Hub or its cache. Its own code is never fetched."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any, Sequence

from potluck.data.reading import Tokenize
from potluck.errors import Code, PassingError, PotluckError, first_line
from potluck.job.spec import ModelSpec

_FILES = ["config.json", "tokenizer*", "vocab.*", "merges.txt", "*_tokens*.json", "model*.safetensors*"]


def import_transformers() -> Any:
    for quiet in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_PROGRESS_BARS"):
        os.environ.setdefault(quiet, "1")
    try:
        import transformers
    except ImportError:
        raise PotluckError("language models need an extra: pip install 'potluck-train[hf]'.") from None
    transformers.logging.set_verbosity_error()
    return transformers


def repository(model: ModelSpec) -> str:
    return (model.name or "").partition(":")[2]


def model_folder(model: ModelSpec) -> Path:
    """Its name is the commit, which a job pins so that all devices adapt the same weights."""
    import_transformers()
    from huggingface_hub import errors, snapshot_download

    revision = model.args.get("revision", "main")
    if not (isinstance(revision, str) and re.fullmatch(r"\w[\w.-]*", revision)):
        raise PotluckError("[model] args: revision must name a branch, a tag or a commit.")
    try:
        # With no token: a job must not be able to draw on a volunteer's private models.
        return Path(
            snapshot_download(repository(model), revision=revision, allow_patterns=_FILES, token=False)
        )
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError) as error:
        raise PotluckError(
            f"cannot fetch {model} ({first_line(error)[:200]}). Check its name, and that it is public.",
            Code.HUB_REFUSED,
        ) from None
    except Exception as error:
        raise PassingError(
            f"cannot fetch {model} ({first_line(error)[:200]}). Check that this machine reaches the "
            "Hugging Face Hub, and has room for the model.",
            Code.HUB_UNREACHABLE,
        ) from None


def load_tokenizer(folder: Path) -> Any:
    try:
        return import_transformers().AutoTokenizer.from_pretrained(str(folder), trust_remote_code=False)
    except (OSError, ValueError, KeyError) as error:
        raise PotluckError(f"the model's tokeniser cannot be loaded: {first_line(error)}") from None


def tokenizer_in(folder: Path) -> Tokenize:
    tokenizer = load_tokenizer(folder)
    end = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]

    def tokenize(texts: Sequence[str | None]) -> list[list[int]]:
        tokens = tokenizer([text or "" for text in texts], add_special_tokens=False)["input_ids"]
        return [end if text is None else ids for text, ids in zip(texts, tokens)]

    return tokenize
