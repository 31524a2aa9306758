"""Brings up to date what lies in blobs, which the registry's migrations cannot reach.

A blob that is lost waits for a later start.
"""

import contextlib
import json
import logging

import safetensors.numpy

from coordinator.registry import Registry
from coordinator.storage.blobs import LostBlobError, Store
from potluck.errors import PotluckError
from potluck.job.upgrading import upgraded
from potluck.models.hashing import HASH_BYTES, hash_arrays

log = logging.getLogger(__name__)


def upgrade_recipes(registry: Registry, store: Store) -> None:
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


def upgrade_hashes(registry: Registry, store: Store) -> None:
    """A model's hash was a SHA-256."""
    for row in registry.rounds.snapshots():
        if len(row.published_hash) != 2 * HASH_BYTES:
            with contextlib.suppress(LostBlobError):
                arrays = safetensors.numpy.load_file(store.path(str(row.published)))
                registry.rounds.rehash(row.job_id, row.version, hash_arrays(arrays).hex())
