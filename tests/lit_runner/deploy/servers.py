import threading
import time
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from lit_models.handlers.predictor import Predictor


class Gated(Predictor):
    """Holds its batches until the gate opens, and fails on one word."""

    def __init__(self, folder):
        super().__init__(folder)
        self.gate, self.batches = threading.Event(), []

    def work(self, texts):
        self.batches.append(len(texts))
        assert self.gate.wait(60)
        if ("poison", None) in texts:
            raise RuntimeError("a secret cause")
        return (yield from super().work(texts))


def metrics_of(port):
    with urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
        return {(sample.name, *sample.labels.values()): sample.value for each in families for sample in each.samples}


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
