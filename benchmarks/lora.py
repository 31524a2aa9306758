"""Two agents adapt distilgpt2 to their halves of Python's language reference, and peft scores the export.

The model must be in the Hugging Face cache: hf download distilbert/distilgpt2
"""

import json
import math
import os
from pydoc_data.topics import topics
from typing import Any

import torch

from benchmarks.rig.results import federation, report

MODEL = "distilbert/distilgpt2"


def language_reference() -> tuple[list[str], list[str]]:
    """Topics to train on, and others to score on. Those that repeat another are left out."""
    texts = [
        text
        for text in topics.values()
        if sum(text[:200] in other for other in topics.values()) == 1 and len(text) < 6000
    ]
    return [text for number, text in enumerate(texts) if number % 5], texts[::5]


def perplexity(model: Any, sequences: torch.Tensor) -> float:
    with torch.no_grad():
        losses = [float(model(tokens[None], labels=tokens[None]).loss) for tokens in sequences]
    return round(math.exp(sum(losses) / len(losses)), 1)


def main() -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"  # the library reads it as it loads
    import peft
    import transformers

    texts, held_out = language_reference()
    with federation() as running:
        for name, part in (("a", texts[::2]), ("b", texts[1::2]), ("test", held_out)):
            (path := running.folder / f"{name}.jsonl").write_text(
                "".join(json.dumps({"text": t}) + "\n" for t in part)
            )
            if name != "test":
                running.join(name, "--data", f"notes={path}")
        settings = {
            "rounds": 4,
            "model": {"name": f"hf:{MODEL}"},
            "data": {"local": "notes", "test": "test.jsonl"},
            "train": {"local_steps": 10, "batch_size": 4},
            "round": {"min_devices": 2, "quorum": 1.0},
        }
        status = running.finish(running.submit(settings), 3000)
        assert running.cli("export", "-o", running.folder / "adapter").returncode == 0, status
        tokens = torch.tensor(
            transformers.AutoTokenizer.from_pretrained(MODEL)("\n".join(held_out))["input_ids"]
        )
        sequences = tokens[: len(tokens) // 128 * 128].view(-1, 128)
        base = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
        figures = {
            "base": perplexity(base, sequences),
            "in_peft": perplexity(
                peft.PeftModel.from_pretrained(base, running.folder / "adapter"), sequences
            ),
            "by_round": [round(round_["metrics"]["perplexity"], 1) for round_ in status["rounds"]],
            "bytes_up_each": status["rounds"][-1]["bytes_up"] // 2,
            "seconds": round(sum(round_["seconds"] for round_ in status["rounds"])),
        }
        report("lora", figures)


if __name__ == "__main__":
    main()
