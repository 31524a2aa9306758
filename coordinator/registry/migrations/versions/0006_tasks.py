"""Tasks, settings with every choice made, and scores that are merged from counts."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

_TASKS = {"cross_entropy": "classification", "causal_lm": "language_model"}
_DEFAULTS = {"loss": "cross_entropy", "optimizer": "sgd", "momentum": 0.9, "batch_size": 64}
_LANGUAGE_DEFAULTS = {**_DEFAULTS, "loss": "causal_lm", "optimizer": "adamw", "batch_size": 8}


def upgrade() -> None:
    for name, empty in (("given", "{}"), ("notices", "[]"), ("waiting_files", "[]")):
        op.add_column("jobs", sa.Column(name, sa.JSON(), nullable=False, server_default=empty))
    op.add_column("jobs", sa.Column("choices", sa.Text(), nullable=False, server_default=""))
    op.add_column("jobs", sa.Column("recipe_format", sa.Integer(), nullable=False, server_default="1"))
    op.add_column("rounds", sa.Column("merit", sa.Double()))
    op.add_column("rounds", sa.Column("details", sa.JSON()))
    op.add_column("rounds", sa.Column("guessing", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.execute("UPDATE rounds SET merit = COALESCE(test_accuracy, -test_loss)")
    op.add_column("assignments", sa.Column("holdout_terms", sa.Double()))
    op.add_column("assignments", sa.Column("holdout_counts", sa.LargeBinary()))
    connection = op.get_bind()
    jobs = sa.Table("jobs", sa.MetaData(), autoload_with=connection)
    for job, settings in connection.execute(sa.select(jobs.c.id, jobs.c.settings)).all():
        connection.execute(jobs.update().where(jobs.c.id == job).values(**_resolved(settings)))


def _resolved(old: dict[str, Any]) -> dict[str, Any]:
    """The old defaults are written out, so that the new ones never reach the job."""
    language = old.get("model", {}).get("name", "").startswith("hf:")
    defaults = _LANGUAGE_DEFAULTS if language else _DEFAULTS
    train = {**defaults, **old.get("train", {}), "logit_adjustment": False}
    train.setdefault("lr", 0.05 if train["optimizer"] == "sgd" else 0.001)
    if not train.keys() & {"local_steps", "local_seconds"}:
        train.setdefault("local_epochs", 1.0)
    task, data, evaluate = (
        _TASKS.get(train["loss"], "regression"),
        old.get("data", {}),
        old.get("evaluate", {}),
    )
    if "test" in data or "holdout" in evaluate:
        by_accuracy = task == "classification"
        evaluate = {
            **evaluate,
            "metric": "accuracy" if by_accuracy else "loss",
            "goal": "max" if by_accuracy else "min",
        }
    written = {key: value for key, value in old.get("train", {}).items() if value != defaults.get(key)}
    return {
        "settings": {
            **old,
            "task": task,
            "train": train,
            "data": {**data, "scale": False},
            "evaluate": evaluate,
        },
        "given": {**old, "train": written},
    }
