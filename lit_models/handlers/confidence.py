"""The probability of each generated text, followed through the search at no further pass of the model."""

import math
from typing import Any


def token_ids(setting: Any) -> list[int]:
    """Of a generation setting that holds none, one or several."""
    return [] if setting is None else [setting] if isinstance(setting, int) else list(setting)


class LogProbabilities:
    """A logits processor that changes nothing. It sees the scores after the other generation settings have acted.

    Beams change their rows at each step, so each is found again by a hash of its tokens.

    Attributes:
        totals: A search of our own may add up each row's log probability here instead.
    """

    def __init__(self, settings: Any) -> None:
        self._ends = token_ids(settings.eos_token_id)
        self._beams, self._pad = settings.num_beams or 1, settings.pad_token_id if settings.stop_strings else None
        self._steps: list[tuple[Any, Any, Any]] = []
        self._next: Any = None
        self._calls = 0
        self.totals: Any = None

    @staticmethod
    def _hashes(ids: Any) -> Any:
        places = ids.new_ones(ids.shape[-1]).cumsum(0)
        return (((ids + 1) * 48_271 + places) % 2_147_483_647 * (places * 69_621 % 65_521) * (ids >= 0)).sum(-1)

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        self._calls += 1
        if self.totals is not None or input_ids.shape[1] != self._calls:
            return scores
        ids = input_ids.unflatten(0, (-1, self._beams))
        totals = scores.new_zeros(ids.shape[:2])
        if self._steps:
            hashes, before, _ = self._steps[-1]
            parents = (self._hashes(ids[..., :-1])[:, :, None] == hashes[:, None]).int().argmax(-1)
            totals = before.gather(1, parents) + self._next.flatten(1).gather(
                1, parents * scores.shape[1] + ids[..., -1]
            )
        self._next = scores.log_softmax(-1).unflatten(0, (-1, self._beams))
        endings = [self._next[..., end].clone() for end in self._ends]  # A view would keep every step's scores.
        self._steps.append((self._hashes(ids), totals, endings))
        return scores

    def _length(self, ids: list[int]) -> int:
        """Of what was generated, with its end token. After a stop string only the padding shows it."""
        unpadded = max((at for at, index in enumerate(ids) if index != self._pad), default=0)
        return next((at for at, index in enumerate(ids) if at and index in self._ends), max(1, unpadded))

    def _followed(self, sequences: Any, rows: list[list[int]], lengths: list[int]) -> list[float]:
        import torch

        found = []
        for row, (ids, length) in enumerate(zip(rows, lengths, strict=True)):
            hashes, totals, endings = self._steps[length - 1]
            beam = (hashes[row] == self._hashes(sequences[row, :length])).int().argmax(0, keepdim=True)
            if ids[length] in self._ends:
                totals = totals + endings[self._ends.index(ids[length])]
            elif length == len(self._steps):
                totals = totals + self._next[..., ids[length]]
            found.append(totals[row].gather(0, beam))  # A stop string's last token is left out.
        return torch.cat(found).tolist()

    def confidences(self, sequences: Any, rows: list[list[int]], per_token: bool) -> list[float | None]:
        """For what `generate` gave, also as lists. None after a search that takes several tokens at a time."""
        if self.totals is None and (not self._steps or len(self._steps) != self._calls):
            return [None] * len(rows)
        lengths = list(map(self._length, rows))
        totals = self._followed(sequences, rows, lengths) if self.totals is None else self.totals.tolist()
        return [text_confidence(total, length, per_token) for total, length in zip(totals, lengths, strict=True)]


def text_confidence(log_probability: float, tokens: int, per_token: bool) -> float | None:
    """The probability of a text, or its geometric mean over the tokens."""
    return (
        None
        if math.isnan(log_probability)
        else round(math.exp(log_probability / (max(1, tokens) if per_token else 1)), 6)
    )
