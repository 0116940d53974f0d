"""Span corruption, as in the T5 paper (Raffel et al., 2020)."""

from dataclasses import dataclass
from itertools import count, takewhile
from typing import Any

import numpy as np

from datamodules.batching.plan import derive_seed, random_bits
from datamodules.errors import DataError


def sentinel_ids(tokenizer: Any) -> list[int]:
    """The ids of `<extra_id_0>`, `<extra_id_1>` and so on.

    They are found by name. Counting back from the end of the vocabulary goes wrong once tokens
    are added, and for ByT5, whose sentinels count upwards.
    """
    vocabulary = tokenizer.get_vocab()
    # mT5 has them as SentencePiece pieces, with the mark for a leading space.
    ids = (vocabulary.get(f"▁<extra_id_{n}>", vocabulary.get(f"<extra_id_{n}>")) for n in count())
    return list(takewhile(lambda found: found is not None, ids))


def _random_lengths(total: int, parts: int, key: int) -> np.ndarray:
    """Cut `total` into `parts` positive lengths, every such cut being equally likely."""
    cuts = np.sort(np.argsort(random_bits(np.arange(total - 1), key))[: parts - 1]) + 1
    return np.diff(cuts, prepend=0, append=total)


@dataclass(frozen=True)
class SpanCorruption:
    """Replaces random spans by sentinels. The target lists each sentinel with its span."""

    noise_density: float
    mean_span_length: float
    sentinels: list[int]
    eos_id: int

    def counts(self, length: int) -> tuple[int, int]:
        """The noise tokens and the spans in `length` raw tokens: at least one, and never all."""
        noise = min(max(round(length * self.noise_density), 1), length - 1)
        return noise, min(max(round(noise / self.mean_span_length), 1), length - noise)

    def lengths(self, length: int) -> tuple[int, int]:
        """The lengths of the input and the target that `length` raw tokens give."""
        noise, spans = self.counts(length)
        return length - noise + spans + 1, noise + spans + 1

    def raw_length(self, input_length: int) -> int:
        """The longest run of raw tokens that gives an input of `input_length`."""
        length = 2
        while self.lengths(length + 1)[0] <= input_length:
            length += 1
        if (spans := self.counts(length)[1]) > len(self.sentinels):
            raise DataError(
                f"Inputs of {input_length} tokens need {spans} spans, "
                f"but the tokenizer has {len(self.sentinels)} sentinels. "
                "Lower --data.max_input_length or --data.noise_density, or raise --data.mean_span_length."
            )
        return length

    def corrupt(self, tokens: np.ndarray, key: int) -> tuple[np.ndarray, np.ndarray]:
        """The input and the target. They depend on `key` and on nothing else that is random."""
        noise, spans = self.counts(len(tokens))
        kept_lengths = _random_lengths(len(tokens) - noise, spans, derive_seed(key, "kept"))
        noise_lengths = _random_lengths(noise, spans, derive_seed(key, "noise"))
        is_noise = np.repeat(np.tile([False, True], spans), np.column_stack([kept_lengths, noise_lengths]).ravel())
        sentinels = self.sentinels[:spans]
        inputs = np.insert(tokens[~is_noise], kept_lengths.cumsum(), sentinels)
        targets = np.insert(tokens[is_noise], noise_lengths.cumsum() - noise_lengths, sentinels)
        return np.append(inputs, self.eos_id), np.append(targets, self.eos_id)
