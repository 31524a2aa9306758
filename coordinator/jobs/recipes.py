"""What the coordinator changes in a job's recipe."""

import json
import logging

from coordinator.aggregation.strategies import Feed, feed_of
from coordinator.registry import Registry
from coordinator.storage.blobs import Store
from potluck.errors import PotluckError
from potluck.job.recipe import Recipe
from potluck.job.spec import CompressionSpec, JobSpec
from potluck.job.upgrading import upgraded

log = logging.getLogger(__name__)


def suited_to_strategy(recipe: Recipe, spec: JobSpec) -> Recipe:
    if feed_of(spec) == Feed.MEAN:
        return recipe
    # The median of sparse or low-rank updates says little, and a residual would carry one round's data
    # into the next.
    compression = CompressionSpec(codec="int8") if spec.compression.codec == "auto" else spec.compression
    return recipe.model_copy(update={"compression": compression, "keep_residual": False})


def upgrade_recipes(registry: Registry, store: Store) -> None:
    """They are blobs, which the registry's migrations cannot reach. A lost one waits for a later start."""
    for row in registry.jobs.all():
        if row.recipe and row.recipe_format == 1:
            try:
                old = json.loads(store.path(row.recipe).read_bytes())
                recipe = upgraded(old, classes_listed="classes" in row.settings["data"])
            except PotluckError as error:
                log.warning("%s: its recipe cannot be upgraded: %s", row.name, error)
                continue
            with store.holding() as hold:
                registry.jobs.upgrade_recipe(row.id, hold.put(recipe.dump().encode()).digest)
