"""Span corruption, as in the T5 paper (Raffel et al., 2020)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from datamodules.batching.plan import derive_seed, random_bits
from datamodules.errors import DataError


def sentinel_ids(tokenizer: Any) -> list[int]:
    """Return the ids of `<extra_id_0>`, `<extra_id_1>` and so on.

    They are found by name. Counting back from the end of the vocabulary goes wrong once tokens
    are added, and for ByT5, whose sentinels count upwards.
    """
    vocabulary = tokenizer.get_vocab()
    ids: list[int] = []
    while True:
        name = f"<extra_id_{len(ids)}>"
        # mT5 has them as SentencePiece pieces, with the mark for a leading space.
        token_id = vocabulary.get(f"▁{name}", vocabulary.get(name))
        if token_id is None:
            return ids
        ids.append(token_id)


def _random_lengths(total: int, parts: int, key: int) -> np.ndarray:
    """Cut `total` into `parts` positive lengths, every such cut being equally likely."""
    shuffled_gaps = np.argsort(random_bits(np.arange(total - 1), key))
    cuts = np.sort(shuffled_gaps[: parts - 1]) + 1
    return np.diff(cuts, prepend=0, append=total)


@dataclass(frozen=True)
class SpanCorruption:
    """Replaces random spans by sentinels. The target lists each sentinel with its span."""

    noise_density: float
    mean_span_length: float
    sentinels: list[int]
    eos_id: int

    def counts(self, length: int) -> tuple[int, int]:
        """Return how many of `length` raw tokens are masked, and in how many spans. Some are masked, and never all."""
        noise = round(length * self.noise_density)
        noise = min(max(noise, 1), length - 1)
        spans = round(noise / self.mean_span_length)
        spans = min(max(spans, 1), length - noise)  # A kept token goes before each span.
        return noise, spans

    def lengths(self, length: int) -> tuple[int, int]:
        """Return the lengths of the input and the target that `length` raw tokens give, each with its end token."""
        noise, spans = self.counts(length)
        return length - noise + spans + 1, noise + spans + 1

    def raw_length(self, input_length: int) -> int:
        """Return the most raw tokens that give an input of `input_length`. Raise if they need too many sentinels."""
        self.require_sentinels_for(input_length)
        return self._longest_raw_length(input_length)

    def require_sentinels_for(self, input_length: int) -> None:
        """Raise if an input of `input_length` has more spans than the tokenizer has sentinels."""
        _, spans = self.counts(self._longest_raw_length(input_length))
        if spans > len(self.sentinels):
            raise DataError(
                f"Inputs of {input_length} tokens need {spans} spans, "
                f"but the tokenizer has {len(self.sentinels)} sentinels. "
                "Lower --data.max_input_length or --data.noise_density, or raise --data.mean_span_length."
            )

    def _longest_raw_length(self, input_length: int) -> int:
        length = 2
        while self.lengths(length + 1)[0] <= input_length:
            length += 1
        return length

    def corrupt(self, tokens: np.ndarray, key: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the input and the target. They depend on `key`, and on nothing else that is random."""
        noise, spans = self.counts(len(tokens))
        kept_lengths = _random_lengths(len(tokens) - noise, spans, derive_seed(key, "kept"))
        noise_lengths = _random_lengths(noise, spans, derive_seed(key, "noise"))
        # Kept and masked spans take turns, and a kept one comes first.
        alternating_lengths = np.column_stack([kept_lengths, noise_lengths]).ravel()
        is_noise = np.repeat(np.tile([False, True], spans), alternating_lengths)
        # The input has a sentinel after each kept span, and the target one before each masked span.
        sentinels = self.sentinels[:spans]
        inputs = np.insert(tokens[~is_noise], kept_lengths.cumsum(), sentinels)
        targets = np.insert(tokens[is_noise], noise_lengths.cumsum() - noise_lengths, sentinels)
        return np.append(inputs, self.eos_id), np.append(targets, self.eos_id)
