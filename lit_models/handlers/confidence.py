"""The probability of each generated text, followed through the search at no further pass of the model."""

import math
from dataclasses import dataclass
from typing import Any


def token_ids(setting: int | list[int] | None) -> list[int]:
    """Return the ids in a generation setting that may hold none, one or several."""
    if setting is None:
        return []
    return [setting] if isinstance(setting, int) else list(setting)


def text_confidence(log_probability: float, tokens: int, per_token: bool) -> float | None:
    """Return the probability of a text, or with `per_token` its geometric mean over the tokens."""
    if math.isnan(log_probability):
        return None
    if per_token:
        log_probability /= max(1, tokens)
    return round(math.exp(log_probability), 6)


def _hash(ids: Any) -> Any:
    """Hash each sequence of a tensor along its last axis, on its device. The constants are arbitrary."""
    positions = ids.new_ones(ids.shape[-1]).cumsum(0)
    mixed_ids = ((ids + 1) * 48_271 + positions) % 2_147_483_647
    weights = positions * 69_621 % 65_521
    return (mixed_ids * weights).masked_fill(ids < 0, 0).sum(-1)


@dataclass
class _Step:
    """The beams before one step of a search. Each tensor is `[rows, beams]`.

    Attributes:
        hashes: The hash of each beam's tokens.
        totals: The log probability of those tokens.
        endings: For each end token, the log probability that it comes next.
    """

    hashes: Any
    totals: Any
    endings: list[Any]


class LogProbabilities:
    """A logits processor that changes nothing. It sees the scores after the other generation settings have acted.

    Beams change their rows at each step, so each is found again by a hash of its tokens.

    Attributes:
        totals: A search of our own may add up each row's log probability here instead.
    """

    def __init__(self, generation_config: Any) -> None:
        self._end_ids = token_ids(generation_config.eos_token_id)
        self._most_tokens = generation_config.max_new_tokens or (generation_config.max_length or math.inf) - 1
        self._forces_end = generation_config.forced_eos_token_id is not None
        self._beams = generation_config.num_beams or 1
        self._pad_id = generation_config.pad_token_id if generation_config.stop_strings else None
        self._steps: list[_Step] = []
        self._next_token: Any = None  # The last step's log probabilities, `[rows, beams, vocabulary]`.
        self._calls = 0
        self.totals: Any = None

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        self._calls += 1
        if self.totals is not None or input_ids.shape[1] != self._calls:
            return scores
        ids = input_ids.unflatten(0, (-1, self._beams))
        if self._steps:
            previous = self._steps[-1]
            is_parent = _hash(ids[..., :-1])[:, :, None] == previous.hashes[:, None]
            parents = is_parent.int().argmax(-1)
            chosen = parents * scores.shape[1] + ids[..., -1]
            totals = previous.totals.gather(1, parents) + self._next_token.flatten(1).gather(1, chosen)
        else:
            totals = scores.new_zeros(ids.shape[:2])
        self._next_token = scores.log_softmax(-1).unflatten(0, (-1, self._beams))
        # A view would keep every step's scores in memory.
        endings = [self._next_token[..., end_id].clone() for end_id in self._end_ids]
        self._steps.append(_Step(_hash(ids), totals, endings))
        return scores

    def confidences(self, sequences: Any, rows: list[list[int]], per_token: bool) -> list[float | None]:
        """Return the confidence in each sequence that `generate` gave. `rows` holds the same ids as lists.

        A search that takes several tokens at a time, or that never called this processor, gives None for each.
        """
        saw_every_step = len(self._steps) == self._calls > 0
        if self.totals is None and not saw_every_step:
            return [None] * len(rows)
        lengths = [self._generated_length(ids) for ids in rows]
        totals = self._log_probabilities(sequences, rows, lengths) if self.totals is None else self.totals.tolist()
        return [text_confidence(total, length, per_token) for total, length in zip(totals, lengths, strict=True)]

    def was_stopped_by_limit(self, ids: list[int]) -> bool:
        """Return whether a sequence reached the limit of new tokens. BART is made to write its end token there."""
        length = self._generated_length(ids)
        return length >= self._most_tokens and (self._forces_end or ids[length] not in self._end_ids)

    def _generated_length(self, ids: list[int]) -> int:
        """Count the tokens after the start token, up to and with the end token."""
        for position in range(1, len(ids)):
            if ids[position] in self._end_ids:
                return position
        # After a stop string, only the padding shows where a text ends.
        last_real = max((position for position, token_id in enumerate(ids) if token_id != self._pad_id), default=0)
        return max(1, last_real)

    def _log_probabilities(self, sequences: Any, rows: list[list[int]], lengths: list[int]) -> list[float]:
        """Find the beam that each sequence came from, and add the log probability of its last token."""
        import torch

        log_probabilities = []
        for row, (ids, length) in enumerate(zip(rows, lengths, strict=True)):
            step = self._steps[length - 1]
            is_its_beam = step.hashes[row] == _hash(sequences[row, :length])
            beam = is_its_beam.int().argmax(0, keepdim=True)
            last_id = ids[length]
            totals = step.totals  # A stop string's last token is left out.
            if last_id in self._end_ids:
                totals = totals + step.endings[self._end_ids.index(last_id)]
            elif length == len(self._steps):
                totals = totals + self._next_token[..., last_id]
            log_probabilities.append(totals[row].gather(0, beam))
        return torch.cat(log_probabilities).tolist()
