"""Collects the metrics that `serve` exposes to Prometheus."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_BATCH_SIZE_BUCKETS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class Metrics:
    """The metrics of one application. They have a registry of their own, so that a process can hold several."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        common: dict[str, Any] = {"namespace": "lit_text", "registry": self.registry}
        self.requests = Counter("requests", "Invocations, by HTTP status.", labelnames=["status"], **common)
        self.latency = Histogram(
            "request_duration_seconds", "From an invocation to its answer.", buckets=_LATENCY_BUCKETS, **common
        )
        self.batch_size = Histogram(
            "batch_size", "Texts that went to the model together.", buckets=_BATCH_SIZE_BUCKETS, **common
        )
        self.queue = Gauge("queue_requests", "Requests that wait for the model.", **common)
        self.truncated = Counter("truncated_inputs", "Texts that were cut to the model's limit.", **common)
