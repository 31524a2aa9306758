"""Recipes of format 1, from stored jobs and exports, in today's form and with the meaning that they had."""

from __future__ import annotations

import json
from typing import Any, Mapping

from potluck.job.recipe import Recipe

# What format 1 left out.
_TRAIN = {"loss": "cross_entropy", "optimizer": "sgd", "momentum": 0.9, "batch_size": 64}
_TASKS = {"cross_entropy": ("classification", "classes"), "causal_lm": ("language_model", "none")}


def upgraded(old: Mapping[str, Any], classes_listed: bool = True) -> Recipe:
    if old.get("format") != 1:
        return Recipe.parse(json.dumps(old))
    train, name = {**_TRAIN, **old["train"]}, old["model"].get("name") or ""
    train.setdefault("lr", 0.05 if train["optimizer"] == "sgd" else 0.001)
    task, form = _TASKS.get(train["loss"], ("regression", "numbers"))
    label = [old["label"]] if old.get("label") else []
    targets = {
        "form": form,
        "size": old["classes"],
        "columns": label,
        "names": old.get("class_names"),
        "by_number": classes_listed,
    }
    recipe = {
        **{
            key: old[key]
            for key in ("seed", "compression", "local", "keep_residual", "holdout")
            if key in old
        },
        "format": 2,
        "task_name": task,
        "model": {**old["model"], "tune": "lora" if task == "language_model" else "all"},
        "inputs": _inputs(old, name),
        "targets": targets,
        "options": {"form": form, "label": label or None, "text": task == "language_model"},
        "train": train,
        "own_methods": name.startswith("python:"),
        "exact_buffers": False,
    }
    return Recipe.parse(json.dumps(recipe))


def _inputs(old: Mapping[str, Any], name: str) -> dict[str, Any]:
    shape, columns = old["input_shape"], old.get("columns")
    if name.startswith("hf:"):
        tokenizer = f"{name}@{old['model'].get('args', {}).get('revision', 'main')}"
        return {
            "kind": "documents",
            "tokenizer": tokenizer,
            "length": shape[0],
            "columns": columns or ["text"],
        }
    if columns:
        # Nothing was scaled, so it does not matter which of the columns hold the lists.
        widths = [shape[0] - len(columns) + 1, *[1] * (len(columns) - 1)]
        features = [
            {"name": column, "kind": "number", "mean": [0.0] * n, "spread": [1.0] * n}
            for column, n in zip(columns, widths)
        ]
        return {
            "kind": "table",
            "features": features,
            "transform": old.get("transform"),
            "whole_numbers": old.get("whole_numbers", False),
        }
    kept = {key: old[key] for key in ("transform", "image_size", "as_stored", "whole_numbers") if key in old}
    return {"kind": "arrays", "shape": shape, "colour": name.startswith("torchvision:"), **kept}
