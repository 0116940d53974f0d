"""Groups inputs of similar length into batches, so that little of an endpoint's work goes to padding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from datamodules.encoding.inputs import TextAndPair


@dataclass(frozen=True)
class BatchLimits:
    """The most rows in a batch, the most tokens with padding, and the most tokens of padding."""

    rows: int
    slots: float = math.inf
    padding: float = math.inf


_PART_LIMITS = BatchLimits(rows=4096, slots=2**21)  # These slots are characters.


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


def parts_by_length(texts: Sequence[TextAndPair]) -> list[list[int]]:
    """Return the indices of a long list in parts of similar length, so that the tokens of each need little memory."""
    return batches_by_length([len(text) + len(pair or "") for text, pair in texts], _PART_LIMITS)
