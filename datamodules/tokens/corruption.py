"""Turns a chunk of tokens into an input and a target, by one of a run's denoisers."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from datamodules.batching.plan import derive_seed
from datamodules.denoisers import Denoiser, RandomSpans, span_starts
from datamodules.encoding.special_tokens import sentinel_ids
from datamodules.errors import DataError

_SEED_RANGE = 2**63


def _ids_of_modes(denoisers: Sequence[Denoiser], tokenizer: Any) -> dict[str, list[int]]:
    modes = {denoiser.mode for denoiser in denoisers}
    ids: dict[str, list[int]] = {mode: tokenizer(mode, add_special_tokens=False)["input_ids"] for mode in modes}
    if len({tuple(mode_ids) for mode_ids in ids.values()}) < len(modes):
        listed = ", ".join(sorted(filter(None, modes)))
        raise DataError(f"The tokenizer cannot tell the modes {listed} apart. Give them as --model.extra_tokens.")
    return ids


class Corruption:
    """Replaces the spans that a denoiser masks by sentinels. The target lists each sentinel with its span.

    Which denoiser a chunk gets, and what that masks, depend on the chunk's key and on nothing else that is random.
    """

    def __init__(self, denoisers: Sequence[Denoiser], tokenizer: Any) -> None:
        self.sentinels = sentinel_ids(tokenizer)
        if not self.sentinels:
            raise DataError(
                "The tokenizer has no sentinels (<extra_id_0> and so on), which span corruption needs. "
                "Use a T5 tokenizer, or make one with the tokenizer command."
            )
        if not denoisers or not all(0 < denoiser.weight < math.inf for denoiser in denoisers):
            raise DataError("A list of denoisers needs at least one, and each needs a weight above 0.")
        self.eos_id: int = tokenizer.eos_token_id
        self._denoisers = denoisers
        self._mode_ids = _ids_of_modes(denoisers, tokenizer)
        self._summed_weights = list(accumulate(denoiser.weight for denoiser in denoisers))

    @property
    def has_one_size(self) -> bool:
        """Whether all chunks of one length give inputs of one length, and targets too."""
        return len(self._denoisers) == 1 and type(self._denoisers[0]) is RandomSpans

    def denoiser_of(self, key: int) -> Denoiser:
        position = derive_seed(key, "denoiser") / _SEED_RANGE * self._summed_weights[-1]
        return self._denoisers[min(bisect_right(self._summed_weights, position), len(self._denoisers) - 1)]

    def lengths(self, length: int, key: int) -> tuple[int, int]:
        """Return the lengths of the input and the target that `corrupt` gives, each with its end token."""
        denoiser = self.denoiser_of(key)
        masked, spans = denoiser.counts(length, key)
        sentinel_count = spans if denoiser.has_sentinels else 0
        mode_length = len(self._mode_ids[denoiser.mode])
        return mode_length + length - masked + sentinel_count + 1, masked + sentinel_count + 1

    def longest(self, length: int) -> tuple[int, int]:
        """Return the most tokens of an input and of a target, for chunks of `length` raw tokens."""
        input_lengths = []
        target_lengths = []
        for denoiser in self._denoisers:
            bounds = denoiser.bounds(length)
            input_lengths.append(len(self._mode_ids[denoiser.mode]) + bounds.input_tokens + 1)
            target_lengths.append(bounds.target_tokens + 1)
        return max(input_lengths), max(target_lengths)

    def raw_length(self, input_limit: int) -> int:
        """Return the most raw tokens whose input is within a limit. Raise if they need too many sentinels."""
        length = 2
        if self.longest(length)[0] > input_limit:
            raise DataError(f"A mode and two tokens do not fit into {input_limit}. Raise --data.max_input_length.")
        while self.longest(length + 1)[0] <= input_limit:
            length += 1
        self._require_sentinels(max(denoiser.bounds(length).spans for denoiser in self._denoisers), input_limit)
        return length

    def _require_sentinels(self, spans: int, input_length: int) -> None:
        if spans > len(self.sentinels):
            raise DataError(
                f"Inputs of {input_length} tokens need {spans} spans, "
                f"but the tokenizer has {len(self.sentinels)} sentinels. "
                "Lower --data.max_input_length or --data.noise_density, or raise --data.mean_span_length."
            )

    def corrupt(self, tokens: np.ndarray, key: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the input and the target."""
        denoiser = self.denoiser_of(key)
        is_masked = np.asarray(denoiser.mask(len(tokens), key), dtype=bool)
        if is_masked.shape != tokens.shape:
            raise DataError(f"{type(denoiser).__name__}.mask has to return one value for each of {len(tokens)} tokens.")
        inputs = tokens[~is_masked]
        targets = tokens[is_masked]
        if denoiser.has_sentinels:
            starts = span_starts(is_masked)
            self._require_sentinels(len(starts), input_length=len(inputs) + len(starts))
            sentinels = self.sentinels[: len(starts)]
            masked_before = is_masked.cumsum()[starts] - 1
            inputs = np.insert(inputs, starts - masked_before, sentinels)
            targets = np.insert(targets, masked_before, sentinels)
        inputs = np.insert(inputs, 0, self._mode_ids[denoiser.mode])
        return np.append(inputs, self.eos_id), np.append(targets, self.eos_id)
