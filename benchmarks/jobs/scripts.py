"""An example script on real agents, beside the same script alone for as many passes.

Arguments: loop, lightning, gan, trainer=BANKING77_FOLDER, sft=BANKING77_FOLDER or detector=BCCD_FOLDER.
The agents run on this Python, so it must have what PyPI cannot give beside its torch.
"""

import csv
import importlib.util
import json
import subprocess
import sys
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file

from benchmarks.jobs.federated import EXAMPLES
from benchmarks.rig import fashion
from benchmarks.rig.federation import Federation
from benchmarks.rig.process import until
from benchmarks.rig.results import federation, report
from potluck.models.layout import Weights

DEVICES, IMAGES, INTENTS, CHATS = 4, 12_000, 12, 96


class Case(NamedTuple):
    whole: Path
    parts: list[Path]  # none if the data is served
    saved: str  # by the script, when it runs alone
    score: Callable[[Any, Weights], float]  # given the script as a module


def clothes(folder: Path) -> tuple[Path, list[Path], Path]:
    train, test = fashion.load(fashion.TRAIN), fashion.load(fashion.TEST)
    np.savez(whole := folder / "whole.npz", x=train.x[:IMAGES], y=train.y[:IMAGES])
    np.savez(held := folder / "test.npz", x=test.x, y=test.y)
    for n in range(DEVICES):
        np.savez(folder / f"part-{n}.npz", x=train.x[n:IMAGES:DEVICES], y=train.y[n:IMAGES:DEVICES])
    return whole, sorted(folder.glob("part-*")), held


def intents(source: Path, split: str) -> list[dict[str, str]]:
    """The first few of Banking77's."""
    with (source / f"{split}.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    kept = sorted({row["category"] for row in rows})[:INTENTS]
    return [rows[n] for n in np.random.default_rng(0).permutation(len(rows)) if rows[n]["category"] in kept]


def loop(folder: Path, _: Path) -> Case:
    def score(script: Any, weights: Weights) -> float:
        (model := script.Twins()).load_state_dict(weights)
        pairs = script.Pairs(held)
        return float(((model(pairs.x, pairs.x[pairs.partners]) < 0.5) == pairs.same).float().mean())

    whole, parts, held = clothes(folder)
    return Case(whole, parts, "twins.pt", score)


def lightning(folder: Path, _: Path) -> Case:
    def score(script: Any, weights: Weights) -> float:
        (model := script.Classifier()).load_state_dict(weights)
        with np.load(held) as test:
            return float((model.net(torch.from_numpy(test["x"]) / 255).argmax(1).numpy() == test["y"]).mean())

    whole, parts, held = clothes(folder)
    return Case(whole, parts, "classifier.pt", score)


def gan(folder: Path, _: Path) -> Case:
    return Case(*clothes(folder)[:2], "", lambda *_: 0.0)


def trainer(folder: Path, source: Path) -> Case:
    def score(script: Any, weights: Weights) -> float:
        model = script.AutoModelForSequenceClassification.from_pretrained(script.MODEL, num_labels=INTENTS)
        model.load_state_dict(weights)
        classes, tokenizer = (
            sorted({r["category"] for r in test}),
            script.AutoTokenizer.from_pretrained(script.MODEL),
        )
        found = [int(model(**tokenizer(row["text"], return_tensors="pt")).logits.argmax()) for row in test]
        return float(np.mean([classes[n] == row["category"] for n, row in zip(found, test, strict=True)]))

    test = intents(source, "test")
    with (whole := folder / "train.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [("text", "category"), *((r["text"], r["category"]) for r in intents(source, "train"))]
        )
    return Case(whole, [], "intents/model.safetensors", score)


def sft(folder: Path, source: Path) -> Case:
    def score(script: Any, weights: Weights) -> float:
        """The share of the answers' tokens that it predicts."""
        import peft
        import transformers

        tokenizer = transformers.AutoTokenizer.from_pretrained(script.MODEL)
        base = transformers.AutoModelForCausalLM.from_pretrained(script.MODEL, dtype=torch.float32)
        model = peft.get_peft_model(base, peft.LoraConfig(r=8, target_modules=["q_proj", "v_proj"])).eval()
        peft.set_peft_model_state_dict(
            model, {name.replace(".default", ""): t for name, t in weights.items()}
        )
        right = []
        for row in intents(source, "test")[:48]:
            asked, whole = (
                tokenizer(text)["input_ids"] for text in (chat(row)["prompt"], "".join(chat(row).values()))
            )
            said = model(torch.tensor([whole])).logits[0, len(asked) - 1 : -1].argmax(1)
            right += (said == torch.tensor(whole[len(asked) :])).tolist()
        return float(np.mean(right))

    def chat(row: dict[str, str]) -> dict[str, str]:
        return {"prompt": f"{row['text'].strip()}\nIntent:", "completion": f" {row['category']}"}

    lines = [json.dumps(chat(row)) + "\n" for row in intents(source, "train")[:CHATS]]
    (whole := folder / "whole.jsonl").write_text("".join(lines))
    for n in range(2):
        (folder / f"part-{n}.jsonl").write_text("".join(lines[n::2]))
    return Case(whole, sorted(folder.glob("part-*")), "adapter/adapter_model.safetensors", score)


def detector(_: Path, source: Path) -> Case:
    def score(script: Any, weights: Weights) -> float:
        (model := script.detector()).load_state_dict(weights)
        return float(script.mean_average_precision(model, script.Smears(source, "test")))

    return Case(source, [], "detector.pt", score)


def together(fleet: Federation, script: Path, case: Case) -> tuple[dict[str, Any], Weights]:
    settings = tomllib.loads(script.with_name("job.toml").read_text())
    settings["code"]["run"], devices = str(script), len(case.parts) or 2
    settings["data"] = {"local": "own"} if case.parts else {"train": str(case.whole)}
    settings["round"] = {"min_devices": devices, "quorum": 1.0}
    for number in range(devices):
        fleet.join(
            f"device-{number}", "--allow-owner-code", *[f"--data=own={p}" for p in case.parts[number:][:1]]
        )
    status = fleet.finish(job := fleet.submit(settings), 3600)
    assert status["state"] == "finished", status["reason"]
    first, last = (
        load_file(fleet.export(job, round=max(0, status["rounds_done"] - back))) for back in (4, 0)
    )
    rounds = status["rounds"]
    moved = sum(one["bytes_up"] + one["bytes_down"] for one in rounds)
    again = time.time()
    job = fleet.submit(settings, rounds=1)
    started = until(lambda: fleet.assignments(job, 1), pause=0.1)[0]["issued_at"] - again
    figures = {
        "times_fewer_bytes": round(sum(one["bytes_uncompressed"] for one in rounds) / moved, 1),
        "modules_that_changed": sorted({n.partition(".")[0] for n in last if not last[n].equal(first[n])}),
        "seconds_to_start_again": round(started, 1),
    }
    return figures, last


def measure(name: str, source: Path) -> dict[str, Any]:
    script = EXAMPLES / f"own-{name}" / "train.py"
    spec = importlib.util.spec_from_file_location("script", script)
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    with federation() as fleet, torch.no_grad():
        case = globals()[name](fleet.folder, source.absolute())
        figures, weights = together(fleet, script, case)
        for process in fleet.processes:
            process.stop()
        if case.saved:
            subprocess.run(
                [sys.executable, script, case.whole], cwd=fleet.folder, check=True, capture_output=True
            )
            saved = fleet.folder / case.saved
            alone = torch.load(saved, weights_only=True) if saved.suffix == ".pt" else load_file(saved)
            figures.update(federated=case.score(module, weights), alone=case.score(module, alone))
    return figures


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        example, _, data = argument.partition("=")
        report(f"script_{example}", measure(example, Path(data)))
