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

_MODEL = "distilbert/distilgpt2"


def perplexity(model: Any, sequences: torch.Tensor) -> float:
    with torch.no_grad():
        losses = [float(model(tokens[None], labels=tokens[None]).loss) for tokens in sequences]
    return round(math.exp(sum(losses) / len(losses)), 1)


def main() -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"  # the library reads it as it loads
    import peft
    import transformers

    # Some topics repeat others, and held-out text must be new.
    texts = [
        text
        for text in topics.values()
        if sum(text[:200] in other for other in topics.values()) == 1 and len(text) < 6000
    ]
    held_out, texts = texts[::5], [text for number, text in enumerate(texts) if number % 5]
    with federation() as running:
        for name, part in (("a", texts[::2]), ("b", texts[1::2]), ("test", held_out)):
            (path := running.folder / f"{name}.jsonl").write_text(
                "".join(json.dumps({"text": t}) + "\n" for t in part)
            )
            if name != "test":
                running.join(name, "--data", f"notes={path}")
        settings = {
            "rounds": 4,
            "model": {"name": f"hf:{_MODEL}"},
            "data": {"local": "notes", "test": "test.jsonl"},
            "train": {"local_steps": 10, "batch_size": 4},
            "round": {"min_devices": 2, "quorum": 1.0},
        }
        status = running.finish(running.submit(settings), 3000)
        assert running.cli("export", "-o", running.folder / "adapter").returncode == 0, status
        tokens = torch.tensor(
            transformers.AutoTokenizer.from_pretrained(_MODEL)("\n".join(held_out))["input_ids"]
        )
        sequences = tokens[: len(tokens) // 128 * 128].view(-1, 128)
        base = transformers.AutoModelForCausalLM.from_pretrained(_MODEL)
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
