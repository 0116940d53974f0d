"""How fast a run goes, and how much of its compute is padding."""

import resource
import sys
import time
from dataclasses import dataclass
from typing import Any

import torch
from lightning import Callback, Trainer

from callbacks.gpu_peaks import peak_flops
from datamodules.batch import Batch
from lit_models import TextModule
from lit_models.metrics.gathering import from_all_ranks
from lit_models.speed.flops import FlopCount


def peak_memory_gib(device: torch.device) -> float:
    """Return the most memory that this process has held: on its GPU, or else in RAM."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**30
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_bytes = peak if sys.platform == "darwin" else 1024 * peak  # Linux counts in KiB.
    return peak_bytes / 2**30


def _wait_for_device(module: TextModule) -> float | None:
    """Block until the device has finished the step, by reading the step's loss."""
    return module.steps.losses.latest


@dataclass
class _Usage:
    """What one rank has processed since the last log. `slots` counts the tokens together with their padding."""

    examples: int = 0
    tokens: int = 0
    slots: int = 0
    peak_memory_gib: float = 0.0
    flops: int = 0
    peak_flops: float | None = None


class Throughput(Callback):
    """Logs the speed of training, the share of padding and the peak memory, whenever `train_loss` is logged.

    The names are `examples_per_second`, `tokens_per_second`, `padding_fraction` and `peak_memory_gib`, and on known
    GPUs `peak_flops_fraction`. The speeds are those of all devices together, without the time spent on validation.
    """

    def __init__(self) -> None:
        self._usage = _Usage()
        self._started_at = time.perf_counter()
        self._paused_at: float | None = None
        self._peak_flops: float | None = None
        self._flop_count: FlopCount | None = None

    def on_train_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        # Only the layers of the families that pack are known well enough to count their operations.
        is_countable = pl_module.backbone.supports_packing
        self._peak_flops = peak_flops(pl_module.device, str(trainer.precision)) if is_countable else None
        self._flop_count = FlopCount.of_model(pl_module.model) if self._peak_flops else None
        self._started_at = time.perf_counter()
        self._paused_at = None

    def on_validation_start(self, trainer: Trainer, pl_module: TextModule) -> None:
        self._paused_at = time.perf_counter()

    def on_train_batch_start(self, trainer: Trainer, pl_module: TextModule, *_: Any) -> None:
        if self._paused_at is not None:
            self._started_at += time.perf_counter() - self._paused_at
            self._paused_at = None

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: TextModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        """Count a batch, and log at the end of a step that logs."""
        if not isinstance(batch, Batch):  # Only the user's own step knows what such a batch holds.
            return
        self._usage.examples += len(batch.examples)
        self._usage.tokens += batch.tokens
        self._usage.slots += batch.slots
        if self._flop_count is not None:
            windows = [window for example in batch.examples for window in example.windows]
            self._usage.flops += sum(map(self._flop_count.of_example, windows))
        if pl_module.steps.ends_logged_step(trainer):
            self._log(trainer, pl_module)

    def _log(self, trainer: Trainer, pl_module: TextModule) -> None:
        self._usage.peak_memory_gib = peak_memory_gib(pl_module.device)
        self._usage.peak_flops = self._peak_flops
        usages = from_all_ranks(self._usage, trainer)
        examples = sum(usage.examples for usage in usages)
        tokens = sum(usage.tokens for usage in usages)
        slots = sum(usage.slots for usage in usages)
        _wait_for_device(pl_module)
        now = time.perf_counter()
        seconds = now - self._started_at
        scores = {
            "examples_per_second": examples / seconds,
            "tokens_per_second": tokens / seconds,
            "padding_fraction": 1 - tokens / slots,
            "peak_memory_gib": max(usage.peak_memory_gib for usage in usages),
        }
        if all(usage.peak_flops for usage in usages):
            flops_per_second = sum(usage.flops for usage in usages) / seconds
            scores["peak_flops_fraction"] = flops_per_second / sum(usage.peak_flops for usage in usages)
        pl_module.steps.report(trainer, scores)
        self._usage = _Usage()
        self._started_at = now
