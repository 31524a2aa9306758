"""A job's recipe, from its settings and what is known of its data."""

from coordinator.aggregation.strategies import Feed, feed_of
from potluck.data.loading import Facts
from potluck.job.recipe import Recipe
from potluck.job.spec import CompressionSpec, JobSpec
from potluck.training.fitting import fitted_recipe


def recipe_for(spec: JobSpec, facts: Facts | None) -> Recipe:
    """A language model needs no facts."""
    recipe = fitted_recipe(spec, facts)
    if feed_of(spec) == Feed.MEAN:
        return recipe
    # The median of sparse or low-rank updates says little, and a residual would carry one round's data
    # into the next.
    compression = CompressionSpec(codec="int8") if spec.compression.codec == "auto" else spec.compression
    return recipe.model_copy(update={"compression": compression, "keep_residual": False})
