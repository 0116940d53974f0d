"""What `serve` tells Prometheus."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60


class Metrics:
    """Those of one application, in a registry of its own."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "lit_text", "registry": self.registry}
        self.requests = Counter("requests", "Invocations, by HTTP status.", ["status"], **own)
        self.latency = Histogram(
            "request_duration_seconds", "From an invocation to its answer.", buckets=_SECONDS, **own
        )
        sizes = [2**power for power in range(9)]
        self.batch_size = Histogram("batch_size", "Texts that went to the model together.", buckets=sizes, **own)
        self.queue = Gauge("queue_requests", "Requests that wait for the model.", **own)
        self.truncated = Counter("truncated_inputs", "Texts that were cut to the model's limit.", **own)
