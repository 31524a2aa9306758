"""Divides served data so that workers finish together and keep the shards that they have."""

import heapq
import statistics

from coordinator.rounds.state import Job, Worker

# Equal shares are kept unless unequal ones save this much: they are reproducible, and move no data.
_LEAST_SAVING = 0.25
_LEAST_SECONDS = 0.3
# A slow worker is planned to finish early: its last shard adds little, and being late holds up all.
_MARGIN = 0.75
_MOST_SPEED = 50  # times the median, since a speed rests partly on what the device claims


def divide(job: Job, workers: list[Worker]) -> dict[Worker, tuple[int, ...]]:
    """Every shard goes to exactly one worker, and every worker gets at least one."""
    if not job.rules.shard_samples:
        return dict.fromkeys(workers, ())
    quotas = _quotas(_speeds(job, workers), len(job.rules.shard_samples))
    left = set(range(len(job.rules.shard_samples)))
    shares: dict[Worker, list[int]] = {}
    for worker, quota in sorted(zip(workers, quotas, strict=True), key=lambda pair: pair[1]):
        # A small share moves on through the worker's shards, so that a slow one still sees them all.
        held = sorted(job.record(worker).shards & left)
        start = job.committed * quota % len(held) if len(held) > quota else 0
        shares[worker] = (held[start:] + held[:start])[:quota]
        left.difference_update(shares[worker])
    unclaimed = iter(sorted(left))
    for worker, quota in zip(workers, quotas, strict=True):
        shares[worker] += [next(unclaimed) for _ in range(quota - len(shares[worker]))]
    return {worker: tuple(sorted(shares[worker])) for worker in workers}


def _speeds(job: Job, workers: list[Worker]) -> list[float]:
    measured = [job.record(worker).speed for worker in workers]
    known = [speed for speed in measured if speed]
    if known and not job.rules.equal_work:
        usual = statistics.median_low(known)
        speeds = [min(speed or statistics.median(known), _MOST_SPEED * usual) for speed in measured]
        samples = sum(job.rules.shard_samples)
        equal, sized = samples / len(workers) / min(speeds), samples / sum(speeds)
        if equal - sized > max(_LEAST_SAVING * equal, _LEAST_SECONDS):
            return [speed * (_MARGIN if speed < usual / 2 else 1) for speed in speeds]
    return [1.0] * len(workers)


def _quotas(speeds: list[float], shards: int) -> list[int]:
    """Each further shard goes to the worker that would finish it first."""
    quotas = [1] * len(speeds)
    finishes = [(2 / speed, index) for index, speed in enumerate(speeds)]
    heapq.heapify(finishes)
    for _ in range(shards - len(speeds)):
        _, index = finishes[0]
        quotas[index] += 1
        heapq.heapreplace(finishes, ((quotas[index] + 1) / speeds[index], index))
    return quotas
