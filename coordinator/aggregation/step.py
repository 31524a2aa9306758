"""One round's step, from blobs to blobs. It changes nothing that a reader can see."""

import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from coordinator.aggregation.arrival import norms
from coordinator.aggregation.combine import Combiner
from coordinator.aggregation.screening import Reference, screen
from coordinator.aggregation.strategies import is_own
from coordinator.aggregation.update import Update
from coordinator.aggregation.weighting import coefficients, shares
from coordinator.registry.tables import AssignmentRow, CheckpointRow
from coordinator.storage.blobs import Hold, Store
from potluck.codecs.delta import apply_delta, decode_delta, encode_delta
from potluck.job.recipe import Recipe
from potluck.job.spec import JobSpec
from potluck.models.layout import Layout
from potluck.models.weights import hash_weights, load_weights, weight_pieces


@dataclass(frozen=True)
class Step:
    rejected: dict[int, str]
    checkpoint: CheckpointRow | None = None
    train_loss: float = 0.0
    snapshot_size: int = 0


def device_config(
    spec: JobSpec, layout: Layout, last: CheckpointRow, devices: int, store: Store
) -> dict[str, float]:
    """What the strategy tells the devices for the round after `last`. Flower's own need no model for that."""
    if is_own(spec):
        return _combiner(spec, layout, last, store).device_config(devices)
    return Combiner(spec, layout, last.version + 1, {}, {}, store.folder).device_config(devices)


def _combiner(spec: JobSpec, layout: Layout, last: CheckpointRow, store: Store) -> Combiner:
    assert last.master
    state = load_weights(store.path(last.strategy_state)) if last.strategy_state else {}
    return Combiner(
        spec, layout, last.version + 1, load_weights(store.path(last.master)), state, store.folder
    )


def take_step(
    spec: JobSpec,
    recipe: Recipe,
    layout: Layout,
    last: CheckpointRow,
    rows: Sequence[AssignmentRow],
    min_updates: int,
    hold: Hold,
) -> Step:
    path = hold.store.path
    assert last.published
    updates = [
        Update(
            r.id,
            path(str(r.update_blob)),
            r.round - 1,
            r.samples,
            r.steps,
            r.completed,
            r.train_loss,
            r.norm,
            r.buffer_norm,
            r.device_id,
        )
        for r in rows
    ]
    combiner = _combiner(spec, layout, last, hold.store)
    reference = Reference(*norms(layout, combiner.master.items()), last.update_norm, last.peak_norm)
    # Clipping bounds a private job's updates. Judging them by each other would tell on them.
    rejected = {} if spec.privacy else screen(updates, reference, recipe)
    updates = [update for update in updates if update.assignment not in rejected]
    if len(updates) < min_updates:
        return Step(rejected)

    version, usual = last.version + 1, statistics.median_high(update.norm for update in updates)
    combined = combiner.combine(updates, coefficients(updates, recipe, last.version))
    if combined is None:
        return Step(rejected)
    master, state = combined
    del combiner  # and with it the old master

    # Hashing and syncing leave Python's lock free, so they go on beside the codec and each other.
    with ThreadPoolExecutor(2) as pool:
        master_blob = pool.submit(hold.put, *weight_pieces(master))
        # What the codec drops stays in master - published, so it goes out in a later round.
        published, codec = load_weights(path(last.published)), recipe.compression
        delta = encode_delta(
            layout, layout.changes(published, master.items()), last.version, codec.codec, codec.ratio, version
        )
        apply_delta(layout, published, decode_delta(layout, delta, last.version))
        published_blob = pool.submit(hold.put, *weight_pieces(published))
        checkpoint = CheckpointRow(
            job_id=last.job_id,
            version=version,
            published_hash=hash_weights(published).hex(),
            strategy_state=hold.put(*weight_pieces(state)).digest if state else None,
            delta=hold.put(delta).digest,
            delta_size=len(delta),
            update_norm=usual,
            peak_norm=max(usual, last.peak_norm or 0.0),
            master=master_blob.result().digest,
            published=published_blob.result().digest,
        )
    weights = shares([update.samples for update in updates], local=bool(recipe.local))
    loss = statistics.fmean([update.loss for update in updates], weights)
    return Step(rejected, checkpoint, loss, published_blob.result().size)
