"""What the server tells Prometheus."""

from __future__ import annotations

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.requests = Counter(
            "potluck_serve_requests",
            "Requests to the model, by status. 499 is a client that left.",
            ["protocol", "status"],
            registry=self.registry,
        )
        self.seconds = Histogram(
            "potluck_serve_request_seconds",
            "From a request's start to the end of its answer.",
            ["protocol"],
            buckets=[0.001 * 2**power for power in range(18)],
            registry=self.registry,
        )
        self.batches = Histogram(
            "potluck_serve_batch_samples",
            "Samples in one pass of the model.",
            buckets=[2**power for power in range(9)],
            registry=self.registry,
        )
        self.tokens = Counter("potluck_serve_tokens", "Tokens written.", registry=self.registry)
        self.swaps = Counter(
            "potluck_serve_swaps", "Replaced models, taken or refused.", ["outcome"], registry=self.registry
        )
        self.waiting = Gauge("potluck_serve_waiting", "Samples not yet answered.", registry=self.registry)
        self.round = Gauge("potluck_serve_round", "The round of the model in use.", registry=self.registry)
        for outcome in ("taken", "refused"):
            self.swaps.labels(outcome)
