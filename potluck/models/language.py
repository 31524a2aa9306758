"""Language models with LoRA adapters (Hu et al., 2021)."""

from __future__ import annotations

import json
import warnings
from typing import Any, List, Optional

import torch
from pydantic import Field, ValidationError
from torch import Tensor, nn

from potluck.errors import PotluckError, first_line
from potluck.job.spec import ModelSpec, Table
from potluck.models.hub import import_transformers, model_folder, repository
from potluck.models.layout import Weights
from potluck.text import suggest


class _Arguments(Table):
    r: int = Field(default=8, gt=0, le=1024)
    lora_alpha: float = Field(default=16, gt=0)
    lora_dropout: float = Field(default=0.0, ge=0, lt=1)
    target_modules: Optional[List[str]] = None
    revision: Optional[str] = None


class Adapted(nn.Module):
    """Its state is the adapters alone, under the names that peft saves, so nothing else ever travels."""

    def __init__(self, spec: ModelSpec, sequence_length: int) -> None:
        super().__init__()
        args, transformers = _arguments(spec), import_transformers()
        try:
            import peft
        except ImportError:
            raise PotluckError("language models need an extra: pip install 'potluck-train[hf]'.") from None
        self.folder = model_folder(spec)
        config = peft.LoraConfig(
            task_type="CAUSAL_LM",
            target_modules=args.target_modules or "all-linear",
            **args.model_dump(include={"r", "lora_alpha", "lora_dropout"}),
        )
        try:
            with torch.random.fork_rng(devices=[]):
                base = transformers.AutoModelForCausalLM.from_pretrained(
                    str(self.folder), trust_remote_code=False, use_safetensors=True
                )
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of settings that peft then corrects by itself
                self.inner: Any = peft.get_peft_model(base.float(), config)
        except (OSError, ValueError) as error:
            raise PotluckError(
                f"{spec} cannot be used: {first_line(error)[:300]} It must be a causal language model with "
                "safetensors weights, which needs no code of its own."
            ) from None
        if sequence_length > (longest := getattr(base.config, "max_position_embeddings", sequence_length)):
            raise PotluckError(f"{spec} takes at most {longest} tokens. Lower [data] sequence_length.")
        self._origin = {"base_model_name_or_path": repository(spec), "revision": args.revision}

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.inner(input_ids=tokens, use_cache=False).logits
        return logits

    def state_dict(self, *, keep_vars: bool = False, **_others: Any) -> Weights:  # type: ignore[override]
        return {
            name.replace(".default", ""): parameter if keep_vars else parameter.detach()
            for name, parameter in self.inner.named_parameters()
            if ".lora_" in name
        }

    def checkpoint_activations(self) -> None:
        self.inner.gradient_checkpointing_enable({"use_reentrant": False})

    def adapter_config(self) -> str:
        config = {**self.inner.peft_config["default"].to_dict(), **self._origin, "inference_mode": True}
        return json.dumps(config, default=sorted, indent=2, sort_keys=True)


def _arguments(spec: ModelSpec) -> _Arguments:
    try:
        return _Arguments.model_validate(spec.args)
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            advice = suggest("r" if key == "rank" else key, _Arguments.model_fields)
            raise PotluckError(f'[model] args: LoRA has no argument "{key}". {advice}') from None
        raise PotluckError(f"[model] args: {key} {problem['msg'].split(' ', 1)[1]}.") from None
