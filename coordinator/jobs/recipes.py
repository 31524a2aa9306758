"""What the coordinator changes in a job's recipe."""

from typing import TypeVar

from coordinator.aggregation.strategies import Feed, feed_of
from coordinator.jobs.budget import most_updates
from potluck.job.recipe import CodeRecipe, Recipe
from potluck.job.spec import CompressionSpec, JobSpec

Kind = TypeVar("Kind", Recipe, CodeRecipe)


def suited_to_job(recipe: Kind, spec: JobSpec) -> Kind:
    """Of a new job. This blocks."""
    terms = {"privacy": spec.privacy, "most_updates": most_updates(spec.privacy)}
    return suited_to_strategy(recipe.model_copy(update=terms), spec)


def suited_to_strategy(recipe: Kind, spec: JobSpec) -> Kind:
    if feed_of(spec) == Feed.MEAN and spec.noise_level != "device":
        return recipe
    # The median of sparse or low-rank updates says little, and a residual would carry one round's data
    # into the next.
    compression = CompressionSpec(codec="int8") if spec.compression.codec == "auto" else spec.compression
    return recipe.model_copy(update={"compression": compression, "keep_residual": False})
