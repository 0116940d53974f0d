"""Denoisers: each decides which tokens of a chunk the model has to write."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from datamodules.batching.plan import derive_seed, random_bits
from datamodules.errors import DataError


class Counts(NamedTuple):
    """How many tokens of a chunk are masked, and in how many spans."""

    masked: int
    spans: int


class Bounds(NamedTuple):
    """The most tokens that a chunk's input and its target can have, sentinels included, and its most spans."""

    input_tokens: int
    target_tokens: int
    spans: int


def span_starts(is_masked: np.ndarray) -> np.ndarray:
    """Return the position at which each run of masked tokens begins."""
    return np.flatnonzero(np.diff(is_masked, prepend=False) & is_masked)


@dataclass(frozen=True)
class Denoiser:
    """Decides which tokens of a chunk of text are masked, for the model to write.

    This is the base class of the kinds of noise that `SpanCorruptionDataModule` takes. A subclass needs only `mask`.

    Args:
        weight: How often this denoiser is chosen for a chunk, relative to the other denoisers of a run.
        mode: A text such as `"[NLU]"` to put before the input, which tells the model what kind of noise it has. By
            default there is none.
    """

    _: KW_ONLY
    weight: float = 1.0
    mode: str = ""
    has_sentinels: ClassVar[bool] = True
    """Whether a sentinel stands for each span. Without any, the target is just the masked tokens."""

    def mask(self, length: int, key: int) -> np.ndarray:
        """Return for each of `length` tokens whether it is masked. All that is random has to follow from `key`."""
        raise NotImplementedError

    def counts(self, length: int, key: int) -> Counts:
        """Return the counts of `mask`. Override it if you know them without making the mask."""
        is_masked = np.asarray(self.mask(length, key), dtype=bool)
        return Counts(int(is_masked.sum()), len(span_starts(is_masked)))

    def bounds(self, length: int) -> Bounds:
        """Return what no chunk exceeds. With tighter bounds than these, chunks are longer and static shapes smaller."""
        return Bounds(input_tokens=length, target_tokens=length + 1, spans=0)


def _random_lengths(total: int, parts: int, key: int) -> np.ndarray:
    """Cut `total` into `parts` positive lengths, every such cut being equally likely."""
    shuffled_gaps = np.argsort(random_bits(np.arange(total - 1), key))
    cuts = np.sort(shuffled_gaps[: parts - 1]) + 1
    return np.diff(cuts, prepend=0, append=total)


@dataclass(frozen=True)
class RandomSpans(Denoiser):
    """Masks random spans, as in the T5 paper (Raffel et al., 2020).

    It also takes the `weight` and the `mode` of `Denoiser`.

    Args:
        noise_density: The share of tokens that are masked.
        mean_span_length: The mean number of tokens in a masked span.
        ends_anywhere: Whether unmasked tokens may follow the last span. By default none do, as in T5, so a single long
            span is always at the end of its chunk.
    """

    noise_density: float = 0.15
    mean_span_length: float = 3.0
    ends_anywhere: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.noise_density < 1:
            raise DataError(f"--data.noise_density must lie between 0 and 1, not {self.noise_density}.")
        if not 1 <= self.mean_span_length < math.inf:
            raise DataError(f"--data.mean_span_length must be at least 1, not {self.mean_span_length}.")

    def counts(self, length: int, key: int = 0) -> Counts:
        """Return how many tokens are masked, and in how many spans. At least one is masked, and never all."""
        masked = round(length * self.noise_density)
        masked = min(max(masked, 1), length - 1)
        spans = round(masked / self.mean_span_length)
        spans = min(max(spans, 1), length - masked)  # A kept token goes before each span.
        return Counts(masked, spans)

    def bounds(self, length: int) -> Bounds:
        masked, spans = self.counts(length)
        return Bounds(input_tokens=length - masked + spans, target_tokens=masked + spans, spans=spans)

    def mask(self, length: int, key: int) -> np.ndarray:
        masked, spans = self.counts(length)
        if self.ends_anywhere:  # The kept run at the end may be empty, so it is cut off with a spare token.
            kept_lengths = _random_lengths(length - masked + 1, spans + 1, derive_seed(key, "kept"))[:-1]
        else:
            kept_lengths = _random_lengths(length - masked, spans, derive_seed(key, "kept"))
        masked_lengths = _random_lengths(masked, spans, derive_seed(key, "noise"))
        # Kept and masked spans take turns, and a kept one comes first.
        alternating_lengths = np.column_stack([kept_lengths, masked_lengths]).ravel()
        is_masked = np.repeat(np.tile([False, True], spans), alternating_lengths)
        return np.pad(is_masked, (0, length - len(is_masked)))


@dataclass(frozen=True)
class PrefixLM(Denoiser):
    """Masks the end of a chunk, so that the model reads the start and writes the rest.

    It also takes the `weight` and the `mode` of `Denoiser`.

    Args:
        noise_density: The mean share of a chunk that the model writes. Each chunk's own share is drawn uniformly from a
            range around this mean.
    """

    noise_density: float = 0.5
    has_sentinels = False

    def __post_init__(self) -> None:
        if not 0 < self.noise_density < 1:
            raise DataError(f"The noise_density of PrefixLM must lie between 0 and 1, not {self.noise_density}.")

    def _fewest_and_most(self, length: int) -> tuple[int, int]:
        mean = min(max(length * self.noise_density, 1), length - 1)
        reach = min(mean - 1, length - 1 - mean)
        return round(mean - reach), round(mean + reach)

    def counts(self, length: int, key: int) -> Counts:
        fewest, most = self._fewest_and_most(length)
        return Counts(masked=fewest + derive_seed(key, "split") % (most - fewest + 1), spans=1)

    def bounds(self, length: int) -> Bounds:
        fewest, most = self._fewest_and_most(length)
        return Bounds(input_tokens=length - fewest, target_tokens=most, spans=0)

    def mask(self, length: int, key: int) -> np.ndarray:
        return np.arange(length) >= length - self.counts(length, key).masked


UL2 = (
    RandomSpans(0.15, 3, mode="[NLU]"),
    RandomSpans(0.15, 8, mode="[NLU]"),
    RandomSpans(0.5, 3, mode="[NLG]"),
    RandomSpans(0.5, 8, mode="[NLG]"),
    RandomSpans(0.15, 64, ends_anywhere=True, mode="[NLG]"),
    RandomSpans(0.5, 64, ends_anywhere=True, mode="[NLG]"),
    PrefixLM(0.25, mode="[S2S]"),
)
"""The seven denoisers of UL2 (Tay et al., 2022), each with the same share."""
