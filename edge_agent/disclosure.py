"""What a job may learn from this device, under its own terms and the volunteer's."""

from __future__ import annotations

from potluck.errors import Code, PotluckError
from potluck.job.recipe import AnyRecipe, CodeRecipe, is_secure
from protos.v1.device_pb2 import Report
from protos.v1.worker_pb2 import Trust


def not_secure() -> PotluckError:
    return PotluckError(
        "the job has no secure aggregation, and this device has --require-secure-aggregation", Code.NOT_SECURE
    )


def reads_own_data(recipe: AnyRecipe) -> bool:
    """A Flower app can read all that is offered."""
    return bool(recipe.local or (isinstance(recipe, CodeRecipe) and recipe.app))


def admit(recipe: AnyRecipe, trust: Trust) -> None:
    """By the recipe, since that is what the worker goes by, whatever the coordinator says elsewhere."""
    is_app = isinstance(recipe, CodeRecipe) and recipe.app
    if trust.secure_only and reads_own_data(recipe) and (is_app or not is_secure(recipe)):
        raise not_secure()


def told_openly(report: Report, recipe: AnyRecipe) -> Report:
    """The owner has the served data, and so knows its counts anyway."""
    if not is_secure(recipe):
        return report
    kept = ["download_seconds", "train_seconds", "model_hash", "epsilon"]
    kept += ["samples", "trained", "steps", "completed"] * recipe.served
    return Report(**{field.name: value for field, value in report.ListFields() if field.name in kept})
