"""Counts what has happened since the coordinator started, for Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

from coordinator.registry.tables import RoundRow
from coordinator.states import Outcome

_TRAFFIC = ("up", "down", "data", "uncompressed")
_ROUND_SECONDS = (1, 3, 10, 30, 60, 180, 600, 1800, 3600, 10800)
disable_created_metrics()  # type: ignore[no-untyped-call]


class Counters:
    def __init__(self) -> None:
        self.registry = kept = CollectorRegistry()
        self._seconds = Histogram(
            "potluck_round_seconds", "Committed rounds.", buckets=_ROUND_SECONDS, registry=kept
        )
        self._bytes = Counter("potluck_bytes", "Traffic of committed rounds.", ["kind"], registry=kept)
        self._outcomes = Counter(
            "potluck_assignments", "Assignments that have ended.", ["outcome"], registry=kept
        )
        # A series that first appears with its first event would hide that event from increase().
        for kind in _TRAFFIC:
            self._bytes.labels(kind)
        for outcome in set(Outcome) - {Outcome.WORKING, Outcome.RECEIVED}:
            self._outcomes.labels(outcome)

    def round(self, row: RoundRow) -> None:
        self._seconds.observe(row.seconds)
        for kind in _TRAFFIC:
            self._bytes.labels(kind).inc(getattr(row, f"bytes_{kind}"))

    def assignment(self, outcome: Outcome) -> None:
        self._outcomes.labels(outcome).inc()
