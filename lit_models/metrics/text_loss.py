"""The scores of pretraining that go by the text's own tokens. Sentinels and end tokens are easy, and are left out."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from datamodules.batch import Example
from datamodules.encoding.special_tokens import markup_ids, sentinel_ids
from lit_models.metrics.loss import LossScorer
from lit_models.metrics.scorer import ratio

_ONE_BYTE = re.compile(r"<0x[0-9A-F]{2}>")


class _Numbers(NamedTuple):
    """The numbers of one example, or a column of them for many.

    Attributes:
        loss: The summed loss of all its `labels`.
        text_loss: That of its `text_tokens`, of which `right` are predicted, and which spell `text_bytes`.
        unigram_loss: The same for a model that knows only how common each token is. It is -1 where that is unknown.
        unigram_right: How many of them are the commonest token.
        corpus: The number of its source.
    """

    loss: Any
    labels: Any
    text_loss: Any
    text_tokens: Any
    right: Any
    text_bytes: Any
    unigram_loss: Any
    unigram_right: Any
    corpus: Any


@lru_cache(maxsize=1)
def _bytes_of_tokens(tokenizer: Any) -> np.ndarray:
    """Return how many bytes of UTF-8 each token spells. Markup has none, and the unknown token counts as one."""
    pieces = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    is_byte_level = "ByT5" in type(tokenizer).__name__
    sizes = np.ones(len(pieces), dtype=np.int64)
    for token_id, piece in enumerate(pieces):
        is_one_byte = _ONE_BYTE.fullmatch(piece or "") or (is_byte_level and len(piece) == 1)
        if piece and not is_one_byte:
            sizes[token_id] = len(piece.replace("▁", " ").encode())
    sizes[[*markup_ids(tokenizer), *sentinel_ids(tokenizer)]] = 0
    sizes[tokenizer.unk_token_id] = 1
    return sizes


def text_numbers(example: Example, token_losses: Tensor, likeliest: Tensor, tokenizer: Any) -> _Numbers:
    """Return an example's numbers, given the loss and the likeliest token at each of its targets."""
    assert example.target_ids is not None
    losses = token_losses.numpy()
    best_ids = likeliest.numpy()
    target_bytes = _bytes_of_tokens(tokenizer)[example.target_ids]
    is_text = target_bytes > 0
    text_ids = example.target_ids[is_text]
    unigram = example.unigram
    return _Numbers(
        loss=losses.sum(),
        labels=len(losses),
        text_loss=losses[is_text].sum(),
        text_tokens=len(text_ids),
        right=(best_ids[is_text] == text_ids).sum(),
        text_bytes=target_bytes.sum(),
        unigram_loss=-1 if unigram is None else unigram.losses[text_ids].sum(),
        unigram_right=0 if unigram is None else (text_ids == unigram.commonest).sum(),
        corpus=example.corpus,
    )


@dataclass(frozen=True)
class TextLossScorer(LossScorer):
    """Bits per byte are the text's loss over the bytes that it spells, so they compare across vocabularies."""

    names = ("text_loss", "text_acc", "bits_per_byte", "loss")
    errors = ("text_loss", "bits_per_byte", "loss")
    shown_first = ("text_loss", "text_acc", "bits_per_byte")
    without_baseline = ("loss",)
    baseline_name = "by how common each token is"

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        sums = _Numbers(*totals.T)
        return {
            "text_loss": ratio(sums.text_loss, sums.text_tokens),
            "text_acc": ratio(sums.right, sums.text_tokens),
            "bits_per_byte": ratio(sums.text_loss, sums.text_bytes) / math.log(2),
            "loss": ratio(sums.loss, sums.labels),
        }

    def extremes(self, sums: np.ndarray) -> np.ndarray:
        columns = _Numbers(*sums.T)
        mean = _Numbers(*sums.mean(axis=0))
        all_wrong = mean._replace(
            loss=2 * ratio(columns.loss, columns.labels).max() * mean.labels,
            text_loss=2 * ratio(columns.text_loss, columns.text_tokens).max() * mean.text_tokens,
            right=0,
        )
        return np.array([all_wrong, mean._replace(loss=0, text_loss=0, right=mean.text_tokens)])

    def baseline(self, numbers: np.ndarray) -> np.ndarray | None:
        columns = _Numbers(*numbers.T)
        if (columns.unigram_loss < 0).any():
            return None
        return np.column_stack(columns._replace(text_loss=columns.unigram_loss, right=columns.unigram_right))

    def ranking_scores(self, numbers: np.ndarray) -> dict[str, float]:
        """Return the losses of each corpus, if there are several. The first has the number 1."""
        corpus_of_example = _Numbers(*numbers.T).corpus
        if not corpus_of_example.any():
            return {}
        scores = {}
        for corpus in np.unique(corpus_of_example):
            totals = self.totals(numbers[corpus_of_example == corpus])
            for name in ("text_loss", "loss"):
                scores[f"corpus_{int(corpus) + 1}_{name}"] = totals[name]
        return scores
