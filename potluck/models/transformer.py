"""Models from the Hugging Face Hub: tuned whole, by their head alone, or with LoRA (Hu et al., 2021)."""

from __future__ import annotations

import json
import warnings
from pathlib import Path
from typing import Any, Callable, List, Mapping, Optional

import numpy as np
import torch
from pydantic import Field, ValidationError
from torch import Tensor, nn

from potluck.errors import PotluckError
from potluck.frozen import Frozen
from potluck.hub import SIDE_FILES, import_libraries, whole_cause
from potluck.job.recipe import Recipe
from potluck.job.spec import ModelSpec
from potluck.models.layout import Weights
from potluck.models.sources import ModelSource
from potluck.models.writing import Draw, Writing
from potluck.text import suggest

_PROBLEMS = {
    "classes": "single_label_classification",
    "sets": "multi_label_classification",
    "numbers": "regression",
}


class _Arguments(Frozen):
    r: int = Field(default=8, gt=0, le=1024)
    lora_alpha: float = Field(default=16, gt=0)
    lora_dropout: float = Field(default=0.0, ge=0, lt=1)
    target_modules: Optional[List[str]] = None
    revision: Optional[str] = None


def check_arguments(spec: ModelSpec) -> _Arguments:
    try:
        return _Arguments.model_validate(spec.args)
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            advice = suggest("r" if key == "rank" else key, _Arguments.model_fields)
            raise PotluckError(
                f'[model] args: a model from the Hub has no argument "{key}". {advice}'
            ) from None
        raise PotluckError(f"[model] args: {key} {problem['msg'].split(' ', 1)[1]}.") from None


class Transformer(nn.Module):
    """Its state has the names that transformers saves. With LoRA it is only what peft saves."""

    def __init__(self, recipe: Recipe, files: Path | None = None) -> None:
        super().__init__()
        spec, repository = recipe.model, ModelSource(recipe.model).repository
        assert repository
        self.generates, self.adapted, self._repository = (
            recipe.task.generates,
            spec.tune == "lora",
            repository,
        )
        whole = files is not None and not self.adapted
        self.folder = files if files and whole else repository.folder(weights=True)
        try:
            with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                base, fresh = self._load(recipe, whole)
        except (OSError, ValueError, ImportError, RuntimeError, KeyError) as error:
            raise PotluckError(
                f"{spec} cannot be used for {recipe.task_name}: {whole_cause(error)[:400]}. It must have "
                "safetensors weights, and need no code of its own."
            ) from None
        _initialise([p for name, p in base.named_parameters() if name in fresh], recipe.seed)
        heads = sorted({name.rpartition(".")[0] for name in fresh})
        self.inner: Any = self._with_adapters(base, check_arguments(spec), heads) if self.adapted else base
        self.head = [
            p
            for name, p in self.inner.named_parameters()
            if _saved_name(name).replace("base_model.model.", "") in fresh
        ]
        self.paired = getattr(base.config, "type_vocab_size", 0) > 1
        self._places: int = getattr(base.config, "max_position_embeddings", 1 << 20)

    def forward(self, tensors: Mapping[str, Tensor]) -> Tensor:
        if "x" in tensors:
            output = self.inner(pixel_values=tensors["x"])
        elif self.generates:  # the last token has none after it to predict
            output = self.inner(input_ids=tensors["input_ids"][:, :-1], use_cache=False)
        else:
            tokens, mask = tensors["input_ids"], tensors["attention_mask"]
            kinds = {"token_type_ids": tensors["token_type_ids"]} if self.paired else {}
            output = self.inner(
                tokens.masked_fill(mask == 0, self.inner.config.pad_token_id), attention_mask=mask, **kinds
            )
        logits: Tensor = output.logits
        return logits

    def prompt_room(self, new_tokens: int) -> int:
        """The most tokens of a prompt that it reads, if so many are to be written."""
        return max(self._places // 2, self._places - new_tokens)

    def generate(
        self, tokens: Tensor, end: int | None, writing: Writing, go_on: Callable[[list[int]], bool]
    ) -> list[int]:
        """`go_on` is shown all that has been written, after each token."""
        tokens, transformers = tokens[:, -self.prompt_room(writing.most_tokens) :], import_libraries()
        start = tokens.size(1)

        def done(so_far: Tensor, *_: Any, **__: Any) -> Tensor:
            return so_far.new_full((1,), not go_on(so_far[0, start:].tolist()), dtype=torch.bool)

        written: Tensor = self.inner.generate(
            input_ids=tokens,
            attention_mask=torch.ones_like(tokens),
            do_sample=False,
            max_new_tokens=min(writing.most_tokens, self._places - start),
            eos_token_id=end,
            pad_token_id=end,
            logits_processor=transformers.LogitsProcessorList([Draw(writing)] if writing.temperature else []),
            stopping_criteria=transformers.StoppingCriteriaList([done]),
        )
        return written[0, start:].tolist()

    def state_dict(self, *, keep_vars: bool = False, **_others: Any) -> Weights:  # type: ignore[override]
        state = self.inner.state_dict(keep_vars=keep_vars)
        if not self.adapted:
            return dict(state)
        return {
            _saved_name(name): t
            for name, t in state.items()
            if ".lora_" in name or ".modules_to_save." in name
        }

    def checkpoint_activations(self, options: dict[str, Any]) -> None:
        if self.inner.supports_gradient_checkpointing:
            self.inner.gradient_checkpointing_enable(options)

    def side_files(self) -> dict[str, bytes]:
        """What transformers or peft expects beside the weights."""
        paths = {path for pattern in SIDE_FILES for path in self.folder.glob(pattern) if path.is_file()}
        files = {
            path.name: path.read_bytes()
            for path in sorted(paths)
            if not path.name.startswith(("sentence", "config"))
        }
        if not (self.adapted and self.generates):
            files["config.json"] = self.inner.config.to_json_string().encode()
        if self.adapted:
            origin = {"base_model_name_or_path": self._repository.name, "revision": self._repository.revision}
            config = {**self.inner.peft_config["default"].to_dict(), **origin, "inference_mode": True}
            files["adapter_config.json"] = json.dumps(
                config, default=sorted, indent=2, sort_keys=True
            ).encode()
        return files

    def _load(self, recipe: Recipe, bare: bool) -> tuple[Any, set[str]]:
        """Also gives the names of the parameters that are new for this job."""
        transformers, task = import_libraries(), recipe.task
        config = transformers.AutoConfig.from_pretrained(str(self.folder), trust_remote_code=False)
        kind = "ImageClassification" if recipe.inputs.kind == "arrays" else "SequenceClassification"
        auto = getattr(transformers, f"AutoModelFor{'CausalLM' if self.generates else kind}")
        if not self.generates:
            names = task.targets.class_names if task.outputs == task.targets.size else ["1"]
            config.id2label, config.label2id = (
                dict(enumerate(names)),
                {name: n for n, name in enumerate(names)},
            )
            config.problem_type = _PROBLEMS.get(task.form) if task.outputs > 1 else None
            if kind == "SequenceClassification" and getattr(config, "pad_token_id", None) is None:
                config.pad_token_id = np.ravel(getattr(config, "eos_token_id", None) or 0).tolist()[0]
        if bare:
            return auto.from_config(config, trust_remote_code=False).float(), set()
        base, found = auto.from_pretrained(
            str(self.folder),
            config=config,
            trust_remote_code=False,
            use_safetensors=True,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
        parameters = [name for name, _ in base.named_parameters()]
        fresh = {
            *found["missing_keys"],
            *(k if isinstance(k, str) else k[0] for k in found["mismatched_keys"]),
        } & {*parameters}
        if 2 * len(fresh) > len(parameters):
            raise ValueError("its weights are not of this kind of model")
        pooler = getattr(getattr(base.base_model, "pooler", None), "dense", None)
        if (
            pooler is not None
            and (self.folder / "sentence_bert_config.json").exists()
            and recipe.model.tune != "lora"
        ):
            # Such a model was trained without this layer, which would only scramble what it has learnt.
            nn.init.eye_(pooler.weight)
            nn.init.zeros_(pooler.bias)
        # A head that happens to have the right size was still made for other classes.
        last = parameters[-1].rpartition(".")[0]
        own = () if self.generates else (name for name in parameters if name.rpartition(".")[0] == last)
        base.config.architectures = [type(base).__name__]
        return base.float(), {*fresh, *own}

    def _with_adapters(self, base: Any, args: _Arguments, heads: list[str]) -> Any:
        import_libraries("peft")
        import peft

        linear = (
            name
            for name, m in base.named_modules()
            if isinstance(m, nn.Linear) or type(m).__name__ == "Conv1D"
        )
        usual = "all-linear" if self.generates else [name for name in linear if name not in heads]
        config = peft.LoraConfig(
            task_type="CAUSAL_LM" if self.generates else None,
            target_modules=args.target_modules or usual,
            modules_to_save=heads or None,
            **args.model_dump(include={"r", "lora_alpha", "lora_dropout"}),
        )
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of settings that peft then corrects by itself
                return peft.get_peft_model(base, config)
        except ValueError as error:
            raise PotluckError(
                f"LoRA cannot be added: {whole_cause(error)[:300]}. Check [model] tune and args."
            ) from None


def _saved_name(name: str) -> str:
    return name.replace(".modules_to_save.default", "").replace(".default", "")


@torch.no_grad()
def _initialise(parameters: list[nn.Parameter], seed: int) -> None:
    """With NumPy, whose numbers are the same on every machine, so that no device has to be sent them."""
    chance = np.random.RandomState(seed % 2**32)
    for parameter in parameters:
        if parameter.dim() > 1:
            parameter.copy_(torch.from_numpy(chance.uniform(-0.03, 0.03, parameter.shape)))
        elif not bool((parameter == 1).all()):  # which a new norm's scale is
            parameter.zero_()
