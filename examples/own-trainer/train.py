"""The Hugging Face Trainer tunes a text classifier. The data is a CSV with `text` and `category`."""

import csv
import sys

from torch.utils.data import random_split
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

import potluck

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

if __name__ == "__main__":
    with open(
        potluck.data_path(sys.argv[1] if sys.argv[1:] else "train.csv"), encoding="utf-8", newline=""
    ) as file:
        rows = list(csv.DictReader(file))
    classes, tokenizer = sorted({row["category"] for row in rows}), AutoTokenizer.from_pretrained(MODEL)
    samples = [{**tokenizer(r["text"], truncation=True), "label": classes.index(r["category"])} for r in rows]
    train, held_out = random_split(samples, [0.9, 0.1])
    trainer = Trainer(
        AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=len(classes)),
        TrainingArguments(
            "checkpoints",
            num_train_epochs=3,
            learning_rate=3e-4,
            per_device_train_batch_size=16,
            eval_strategy="epoch",
            save_strategy="no",
            report_to="none",
        ),
        train_dataset=train,
        eval_dataset=held_out,
        processing_class=tokenizer,
        compute_metrics=lambda out: {"accuracy": (out.predictions.argmax(1) == out.label_ids).mean()},
        callbacks=[potluck.TrainerCallback()],
    )
    trainer.train()
    trainer.save_model("intents")
