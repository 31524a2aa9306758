"""Which workers take part when there are more than a round needs."""

import math
import random
import statistics

from coordinator.rounds.fleet import Fleet
from coordinator.rounds.state import Job, Worker

_MOST_EXTRA = 0.3
_PATIENCE = 3  # a worker goes first once it has waited this many times its fair turn


def cohort_size(job: Job, fleet: Fleet, free: list[Worker]) -> int:
    size = len(free)
    if wanted := job.rules.round.max_devices:
        # Ask enough that the expected number of answers is the number wanted.
        reliability = statistics.fmean(fleet.standings[worker.device].reliability for worker in free)
        size = min(size, round(wanted * min(1 + _MOST_EXTRA, 1 / max(reliability, 0.01))))
    room = job.rules.max_updates - len(job.received) if job.rules.max_updates else size
    return min(size, max(0, room), len(job.rules.shard_samples) or size)


def select(job: Job, fleet: Fleet, free: list[Worker], size: int) -> list[Worker]:
    """A weighted sample (Efraimidis and Spirakis, 2006) that favours speed, reliability and high loss."""
    if size >= len(free):
        return free
    records = {worker: job.record(worker) for worker in free}
    typical_speed = _typical([record.speed for record in records.values()])
    typical_loss = _typical([record.loss for record in records.values()])
    draw = random.Random(f"{job.rules.seed} {job.committed + 1}")

    def priority(worker: Worker) -> tuple[float, float]:
        record = records[worker]
        waited = job.committed - record.last_round
        weight = max(0.1, fleet.standings[worker.device].reliability)
        weight *= _relative(record.speed, typical_speed) * _relative(record.loss, typical_loss)
        weight = 1.0 if job.rules.blind else weight
        return waited if waited >= _PATIENCE * len(free) / size else 0, math.log(1 - draw.random()) / weight

    chosen = set(sorted(free, key=priority, reverse=True)[:size])
    return [worker for worker in free if worker in chosen]


def _typical(values: list[float | None]) -> float:
    return statistics.median([value for value in values if value] or [1.0])


def _relative(value: float | None, typical: float) -> float:
    """Bounded, so that no report can buy a place in every round."""
    return min(2.0, max(0.5, value / typical)) if value else 1.0
