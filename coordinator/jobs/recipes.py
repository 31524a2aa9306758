"""What the coordinator changes in a job's recipe."""

from coordinator.aggregation.strategies import Feed, feed_of
from potluck.job.recipe import Recipe
from potluck.job.spec import CompressionSpec, JobSpec


def suited_to_strategy(recipe: Recipe, spec: JobSpec) -> Recipe:
    if feed_of(spec) == Feed.MEAN:
        return recipe
    # The median of sparse or low-rank updates says little, and a residual would carry one round's data
    # into the next.
    compression = CompressionSpec(codec="int8") if spec.compression.codec == "auto" else spec.compression
    return recipe.model_copy(update={"compression": compression, "keep_residual": False})
