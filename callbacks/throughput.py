"""How fast a run goes, and how much of its compute is padding."""

import resource
import sys
import time
from typing import Any

import torch
from lightning import Callback, Trainer

from datamodules.batch import Batch
from lit_models import TextModule
from lit_models.training.ranks import from_all_ranks


def peak_memory_gib(device: torch.device) -> float:
    """The most that this process has held: on its GPU, or else in RAM."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**30
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


class Throughput(Callback):
    """Logs speed, padding and memory with `train_loss`, over all devices. A validation and its save are left out."""

    def __init__(self) -> None:
        self._examples = self._tokens = self._slots = 0
        self._since = time.perf_counter()
        self._paused_at: float | None = None

    def on_train_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        self._since, self._paused_at = time.perf_counter(), None

    def on_validation_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        self._paused_at = time.perf_counter()

    def on_train_batch_start(self, trainer: Trainer, pl_module: TextModule, *_: Any) -> None:
        if self._paused_at is not None:
            self._since, self._paused_at = self._since + time.perf_counter() - self._paused_at, None

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: TextModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        """Count a batch, and log at the end of a step that logs."""
        if not isinstance(batch, Batch):  # Only the user's own step knows what it makes of it.
            return
        self._examples += len(batch.examples)
        self._tokens += batch.tokens
        self._slots += batch.slots
        if not pl_module.ends_logged_step:
            return
        own = self._examples, self._tokens, self._slots, peak_memory_gib(pl_module.device)
        *counts, peaks = zip(*from_all_ranks(own, trainer), strict=True)
        examples, tokens, slots = map(sum, counts)
        _ = pl_module.losses.latest  # The clock waits for the device.
        now = time.perf_counter()
        pl_module.report(
            {
                "examples_per_second": examples / (now - self._since),
                "tokens_per_second": tokens / (now - self._since),
                "padding_fraction": 1 - tokens / slots,
                "peak_memory_gib": max(peaks),
            }
        )
        self._examples = self._tokens = self._slots = 0
        self._since = now
