"""Groups inputs of similar length into batches, so that little of an endpoint's work goes to padding."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class BatchLimits:
    """The most rows in a batch, the most tokens with padding, and the most tokens of padding."""

    rows: int
    slots: float = math.inf
    padding: float = math.inf


def batches_by_length(lengths: list[int], limits: BatchLimits) -> list[list[int]]:
    """Return the indices of the inputs in each batch, from the shortest inputs to the longest."""
    batches: list[list[int]] = []
    batch: list[int] = []
    tokens = 0
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        length = lengths[index]
        slots = (len(batch) + 1) * length
        padding = slots - tokens - length
        if not batch or len(batch) == limits.rows or slots > limits.slots or padding > limits.padding:
            batch = []
            batches.append(batch)
            tokens = 0
        batch.append(index)
        tokens += length
    return batches
