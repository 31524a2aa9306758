"""What a job may learn from this device, under its own terms and the volunteer's."""

from __future__ import annotations

from potluck.errors import Code, MalformedError, PotluckError
from potluck.job.recipe import AnyRecipe, CodeRecipe, is_secure, noise_level
from potluck.job.spec import USUAL_DELTA
from potluck.privacy.sampling import uncoverable
from protos.v1.device_pb2 import Report
from protos.v1.worker_pb2 import Trust


def not_secure() -> PotluckError:
    return PotluckError(
        "the job has no secure aggregation, and this device has --require-secure-aggregation", Code.NOT_SECURE
    )


def not_private(lack: str) -> PotluckError:
    return PotluckError(f"the job {lack}, and this device has --max-epsilon", Code.NOT_PRIVATE)


def reads_own_data(recipe: AnyRecipe) -> bool:
    """A Flower app can read all that is offered."""
    return bool(recipe.local or (isinstance(recipe, CodeRecipe) and recipe.app))


def admit(recipe: AnyRecipe, number: int, trust: Trust) -> None:
    """By the recipe, since that is what the worker goes by, whatever the coordinator says elsewhere."""
    is_app = isinstance(recipe, CodeRecipe) and recipe.app
    if not (number or isinstance(recipe, CodeRecipe)):  # what round 0 gives is sent as it is
        raise MalformedError("the coordinator has asked for a first model, and the job has no script")
    if trust.secure_only and reads_own_data(recipe) and (is_app or not is_secure(recipe)):
        raise not_secure()
    if noise_level(recipe) == "sample" and (isinstance(recipe, CodeRecipe) or not recipe.local):
        raise uncoverable("is for a [model] on the device's own data")
    if not (trust.max_epsilon and reads_own_data(recipe)):
        return
    if isinstance(recipe, CodeRecipe):  # its first model, its errors and its timing have no noise on them
        raise not_private("runs its owner's code")
    if not (privacy := recipe.privacy) or not privacy.noise_level or privacy.noise_multiplier == 0:
        raise not_private("adds no noise")
    if privacy.risk > USUAL_DELTA:
        raise not_private(f"has a delta above {USUAL_DELTA:g}")


def told_openly(report: Report, recipe: AnyRecipe) -> Report:
    """The owner has the served data, and so knows its counts anyway."""
    if not recipe.privacy:
        return report
    kept = ["download_seconds", "train_seconds", "model_hash", "epsilon"]
    if recipe.served or (noise_level(recipe) == "sample" and not is_secure(recipe)):
        kept += ["samples", "trained", "steps"]  # DP-SGD takes the size of the data to be public
    kept += ["completed"] * (recipe.served or not is_secure(recipe))
    return Report(**{field.name: value for field, value in report.ListFields() if field.name in kept})
