"""Groups inputs of similar length into batches, so that little of an endpoint's work goes to padding."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from datamodules.encoding.inputs import TextAndPair

_CACHE_BYTES = 2**29
_FP32_BYTES = 4
_USUAL_ROWS = 32
_MAX_GENERATED_ROWS = 256


@dataclass(frozen=True)
class GenerationBudget:
    """Each step of a search reads all the weights, so a large batch is quicker. Its cache of keys and values bounds it.

    Attributes:
        tokens: How many tokens of inputs and outputs the cache may hold.
        new_tokens: What each input takes beside its own tokens: the most that are generated, and room for its logits.
    """

    tokens: int
    new_tokens: int

    @staticmethod
    def of_model(config: Any, beams: int, new_tokens: int) -> "GenerationBudget":
        """Return how many tokens a model can generate with at once, from its config alone."""
        decoder = getattr(config, "decoder", None) or config
        depth_names = ("num_decoder_layers", "decoder_layers", "num_hidden_layers")
        layers = next(filter(None, [getattr(decoder, name, 0) for name in depth_names]), 12)
        # The heads of the largest T5s are together far wider than the model.
        heads_width = getattr(decoder, "d_kv", 0) * getattr(decoder, "num_heads", 0)
        width = max(getattr(decoder, "hidden_size", 1024), heads_width)
        bytes_per_token = 2 * layers * width * _FP32_BYTES * beams  # A key and a value in each layer.
        # A step's logits and their copies take as much as this many tokens do.
        logit_tokens = 4 * getattr(decoder, "vocab_size", 0) // (2 * layers * width)
        return GenerationBudget(tokens=_CACHE_BYTES // bytes_per_token, new_tokens=new_tokens + logit_tokens)

    def rows(self, input_length: int) -> int:
        """Return how many inputs of up to this length fit."""
        return min(self.tokens // (input_length + self.new_tokens), _MAX_GENERATED_ROWS)


@dataclass(frozen=True)
class BatchLimits:
    """Limits the size of a batch at an endpoint and in `predict_texts`.

    Attributes:
        rows: The most rows in a batch, unless `room` allows more.
        slots: The most tokens, padding included.
        padding: The most tokens of padding.
        room: In generation, returns how many inputs of up to some length fit into memory.
    """

    rows: int = _USUAL_ROWS
    slots: float = math.inf
    padding: float = math.inf
    room: Callable[[int], int] | None = None

    def most_rows(self, length: int) -> int:
        """Return the most rows in a batch of inputs of up to this length."""
        return max(self.rows, self.room(length)) if self.room else self.rows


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
        if not batch or len(batch) >= limits.most_rows(length) or slots > limits.slots or padding > limits.padding:
            batch = []
            batches.append(batch)
            tokens = 0
        batch.append(index)
        tokens += length
    return batches


def parts_by_length(texts: Sequence[TextAndPair]) -> list[list[int]]:
    """Return the indices of a long list in parts of similar length, so that the tokens of each need little memory."""
    return batches_by_length([len(text) + len(pair or "") for text, pair in texts], _PART_LIMITS)
