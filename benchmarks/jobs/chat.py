"""SmolLM2 learns to answer a question with its intent. The argument is Banking77's folder. This needs TRL."""

import importlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
import peft
import torch
import transformers

from benchmarks.jobs import central
from benchmarks.jobs.federated import federated
from benchmarks.rig.results import report
from potluck.data.blocks import Blocks
from potluck.job.parsing import parse_spec
from potluck.training.engine import LocalEngine
from potluck.training.fitting import Fitter
from potluck.training.memory import Fit
from potluck.training.reading import read_files, survey_files

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRAIN, TEST, BATCH = 120, 64, 8


def records(path: Path, number: int) -> list[dict[str, Any]]:
    return [
        {
            "prompt": [{"role": "user", "content": text}],
            "completion": [{"role": "assistant", "content": intent.replace("_", " ")}],
        }
        for text, intent in pd.read_csv(path).sample(number, random_state=0).itertuples(index=False)
    ]


def saved(some: list[dict[str, Any]], folder: str) -> Path:
    (path := Path(folder) / "chats.jsonl").write_text("\n".join(map(json.dumps, some)))
    return path


def our_loss(path: Path) -> float:
    fitter = Fitter(parse_spec({"model": {"name": f"hf:{NAME}"}, "data": {"train": path.name}}))
    recipe = fitter.fit(survey_files([path], fitter.options), 1).recipe
    engine = LocalEngine(recipe, torch.device("cpu"))
    return engine.evaluate(engine.first_weights(), Blocks.of(read_files([path], recipe).data), Fit()).loss


def trl_batches(model: Any, some: list[dict[str, Any]], folder: str) -> Any:
    """Gives the batch that TRL makes of some of the records."""
    trl, datasets = importlib.import_module("trl"), importlib.import_module("datasets")
    config = trl.SFTConfig(folder, use_cpu=True, bf16=False, report_to="none", gradient_checkpointing=False)
    trainer = trl.SFTTrainer(model, config, train_dataset=datasets.Dataset.from_list(some))
    return lambda rows: trainer.data_collator([trainer.train_dataset[int(row)] for row in rows])


@torch.no_grad()
def loss_of(model: Any, batch: Any) -> float:
    return float(model.eval()(**batch).loss)


def main(banking: Path) -> None:
    train, test = records(banking / "train.csv", TRAIN), records(banking / "test.csv", TEST)
    base, same = transformers.AutoModelForCausalLM.from_pretrained(NAME).float(), {}
    with tempfile.TemporaryDirectory() as folder:
        batch, few = trl_batches(base, [*train, *test], folder), train[:BATCH]
        plain = [
            {"prompt": one["prompt"][0]["content"], "completion": f" {one['completion'][0]['content']}"}
            for one in few
        ]
        whole = [{"messages": one["prompt"] + one["completion"]} for one in few]
        for form, ours, theirs in (
            ("pairs", few, few),
            ("messages", whole, few),
            ("plain text", plain, plain),
        ):
            same[form] = {
                "ours": our_loss(saved(ours, folder)),
                "trl": loss_of(base, trl_batches(base, theirs, folder)(range(BATCH))),
            }
        tested = batch(range(TRAIN, TRAIN + TEST))
        before = loss_of(base, tested)
        tuned, settings, figures = federated("chat", saved(train, folder), alpha=None)
        figures["test_loss"] = loss_of(tuned, tested)
        model = peft.get_peft_model(base, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
        rest, held = central.split(TRAIN)
        central.fit(
            model,
            lambda rows: model(**batch(rows)).loss,
            lambda: -loss_of(model, batch(held)),
            rest,
            settings,
        )
    report(
        "chat",
        {"same_batch": same, "untrained": before, "federated": figures, "central": loss_of(model, tested)},
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
