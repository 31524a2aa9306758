"""Assignments as devices get them."""

import hashlib
from collections.abc import Sequence

from coordinator.aggregation.combine import device_config
from coordinator.jobs.run import Run
from coordinator.registry import Registry
from coordinator.rounds.state import Assignment
from protos.v1 import device_pb2


def brief(
    run: Run, assignments: Sequence[Assignment], names: Sequence[str], registry: Registry
) -> list[device_pb2.Assignment]:
    """All are of one round. Asked again after a restart, this gives the same messages."""
    number = assignments[0].round
    checkpoint = registry.rounds.checkpoint(run.id, number - 1)
    assert checkpoint
    residuals = registry.assignments.residual_sources(run.id, number, [a.worker for a in assignments])
    config, features = device_config(run.spec, number, len(assignments)), sorted(run.rules.features)
    return [
        device_pb2.Assignment(
            id=assignment.id,
            job=run.id,
            job_name=run.spec.name,
            round=number,
            slot=assignment.worker.slot,
            features=features,
            recipe=run.prepared.recipe_blob.to_wire(),
            model_version=checkpoint.version,
            model_hash=bytes.fromhex(checkpoint.published_hash),
            manifest=run.manifest.to_wire() if run.manifest else None,
            shards=assignment.shards,
            # From the device's name, not its key, so that an experiment can be repeated on new devices.
            seed=_seed(run.spec.seed, number, name, assignment.worker.slot),
            residual_from=residual,
            config=config,
            evaluate_only=assignment.evaluate_only,
        )
        for assignment, name, residual in zip(assignments, names, residuals, strict=True)
    ]


def _seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])
