"""Runs a model on all windows of long texts."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from lightning import Trainer

from datamodules.batch import Batch
from lit_models.metrics.gathering import from_all_ranks
from lit_models.speed.sharding import is_sharded

Output = TypeVar("Output")


def run_windows(
    batch: Batch, run: Callable[[Batch], Output], model: Any, trainer: Trainer | None
) -> Iterator[tuple[Batch, Output]]:
    """Yield a batch of an evaluation, and then each batch of its further windows, with what `run` returns for it."""
    if trainer is not None and is_sharded(model):
        # The devices gather weights together, so all must run as often as the busiest.
        most_batches = max(from_all_ranks(len(batch.overflow), trainer))
        for _ in range(most_batches - len(batch.overflow)):
            run(batch)
    for part in (batch, *batch.overflow):
        yield part, run(part)
