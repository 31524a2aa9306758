"""Assignments as devices get them."""

import hashlib
import math
import statistics
from collections.abc import Sequence

from coordinator.jobs.run import Run, guide_of
from coordinator.registry import Registry
from coordinator.registry.tables import CheckpointRow
from coordinator.rounds.state import Assignment
from coordinator.storage.blobs import Blob, Store
from potluck.job.recipe import CodeRecipe
from protos.v1 import device_pb2


def messages_for(
    run: Run,
    assignments: Sequence[Assignment],
    names: Sequence[str],
    rounds: int,
    registry: Registry,
    store: Store,
) -> tuple[list[device_pb2.Assignment], int]:
    """All are of one round. Asked again after a restart, this gives the same messages.

    It gives the size of the round's cohort too, for the strategy, whose config is not in them yet.
    """
    run = run.at(number := assignments[0].round)
    no_model = CheckpointRow(version=0, published_hash="")
    checkpoint = registry.rounds.checkpoint(run.id, number - 1) if number else no_model
    if checkpoint is None:  # they have all ended meanwhile
        return [], 0
    delta = Blob(checkpoint.delta, checkpoint.delta_size).to_wire() if checkpoint.delta else None
    guide = guide_of(checkpoint, store)
    residuals = registry.assignments.residual_sources(run.id, number, [a.worker for a in assignments])
    cohort = registry.assignments.of_round(run.id, number)
    steps = _equal_steps(run, {row.device_id for row in cohort}, registry)
    return [
        device_pb2.Assignment(
            id=assignment.id,
            job=run.id,
            job_name=run.spec.name,
            round=number,
            slot=assignment.worker.slot,
            recipe=run.prepared.recipe_blob.to_wire(),
            model_version=checkpoint.version,
            model_hash=bytes.fromhex(checkpoint.published_hash),
            manifest=run.manifest.to_wire() if run.manifest else None,
            shards=assignment.shards,
            # From the device's name, not its key, so that an experiment can be repeated on new devices.
            seed=seed_for(run.spec.seed, number, name, assignment.worker.slot),
            residual_from=residual,
            delta=delta,
            guide=guide.to_wire() if guide and not assignment.evaluate_only else None,
            evaluate_only=assignment.evaluate_only,
            steps=steps,
            script=run.script.to_wire() if run.script else None,
            rounds=rounds,
        )
        for assignment, name, residual in zip(assignments, names, residuals, strict=True)
    ], len(cohort)


def app_message(run: Run, assignment: Assignment, name: str, registry: Registry) -> device_pb2.Assignment:
    message = assignment.message
    assert message
    content, *links = (Blob(*blob).to_wire() for blob in message.blobs)
    fields = "type", "group", "ttl", "node", "partition", "partitions", "lossy"
    return device_pb2.Assignment(
        id=assignment.id,
        job=run.id,
        job_name=run.spec.name,
        round=assignment.round,
        recipe=run.prepared.recipe_blob.to_wire(),
        seed=seed_for(assignment.round, name),  # for the codec alone
        residual_from=registry.assignments.residual_sources(run.id, assignment.round, [assignment.worker])[0],
        evaluate_only=assignment.evaluate_only,
        message=device_pb2.AppMessage(
            content=content,
            after=registry.apps.message_before(run.id, assignment.worker.device, assignment.id),
            link=links[-1] if links else None,
            previous=links[-2].sha256 if links[1:] else b"",
            **{key: getattr(message, key) for key in fields},
        ),
    )


def _equal_steps(run: Run, devices: set[str], registry: Registry) -> int:
    """Epochs over unequal local data would give deltas of unequal length. All take the median's steps."""
    if isinstance(recipe := run.prepared.recipe, CodeRecipe):
        return 0
    local, train = recipe.local, recipe.train
    # In a private job, one device's count must not shape the updates of the others.
    if not (local and train.epochs and run.rules.equal_work) or run.spec.privacy:
        return 0
    offers = [row.offers.get(local) for row in registry.devices.among(devices)]
    samples = statistics.median_low(
        [offer["samples"] for offer in offers if offer and offer["samples"]] or [1]
    )
    return min(math.ceil(train.epochs * samples / train.batch_size), 10**9)


def seed_for(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])
