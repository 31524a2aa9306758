"""TRL's SFTTrainer teaches a chat model with LoRA. The data is JSON Lines with `prompt` and `completion`."""

import sys

from datasets import Dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

import potluck

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

if __name__ == "__main__":
    data = Dataset.from_json(str(potluck.data_path(sys.argv[1] if sys.argv[1:] else "chats.jsonl")))
    data = data.train_test_split(0.1, seed=0)
    trainer = SFTTrainer(
        MODEL,
        SFTConfig(
            "checkpoints",
            num_train_epochs=2,
            learning_rate=1e-3,
            per_device_train_batch_size=4,
            bf16=False,
            gradient_checkpointing=False,
            eval_strategy="epoch",
            save_strategy="no",
            report_to="none",
        ),
        train_dataset=data["train"],
        eval_dataset=data["test"],
        peft_config=LoraConfig(r=8, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM"),
        callbacks=[potluck.TrainerCallback()],
    )
    trainer.train()
    trainer.save_model("adapter")
