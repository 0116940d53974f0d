"""sacreBLEU's corpus scores as metrics that can be summed over batches and devices."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from sacrebleu.metrics import BLEU, CHRF
from torch import Tensor
from torchmetrics import Metric

from lit_models.metrics.scorer import Scorer, references

log = logging.getLogger(__name__)

_CHINESE = ("cmn", "yue", "wuu", "lzh")
_WITHOUT_SPACES = ("th", "km", "lo", "my")


def bleu_for(language: str) -> BLEU:
    """BLEU with the tokeniser that suits the target language."""
    try:
        by_character = "char" if language in _WITHOUT_SPACES else None
        return BLEU(trg_lang="zh" if language in _CHINESE else language, tokenize=by_character, force=True)
    except RuntimeError:
        way_out = f"pip install 'sacrebleu[{language}]'"
        log.warning("BLEU counts characters, as its tokeniser for %s is missing: %s.", language, way_out)
        return BLEU(tokenize="char", force=True)


class CorpusScore(Metric):
    """A corpus score is a function of summed n-gram counts, so no text has to be kept or gathered.

    torchmetrics' own BLEU and chrF differ from sacreBLEU's in their smoothing, and have no signature.
    """

    full_state_update = False
    counts: Tensor

    def __init__(self, scorer: BLEU | CHRF) -> None:
        super().__init__()
        self._scorer: Any = scorer
        size = len(self._counts(["a"], [["a"]])[0])
        self.add_state("counts", torch.zeros(size, dtype=torch.int64), dist_reduce_fx="sum")

    def _counts(self, predictions: Sequence[str], references: Sequence[Sequence[str]]) -> list[list[int]]:
        return self._scorer._extract_corpus_statistics(predictions, list(zip_longest(*references)))

    def update(self, predictions: Sequence[str], references: Sequence[Sequence[str]]) -> None:
        """Add predictions, each with its raw references."""
        if predictions:
            self.counts = self.counts + torch.tensor(self._counts(predictions, references)).sum(dim=0)

    def compute(self) -> Tensor:
        """The score, from 0 to 100."""
        return torch.tensor(self._scorer._compute_score_from_stats(self.counts.tolist()).score)

    @property
    def signature(self) -> str:
        return str(self._scorer.get_signature())


@dataclass(frozen=True)
class TranslationScorer(Scorer):
    """BLEU's two lengths, four matches and four totals; then chrF's two totals and matches for each order."""

    language: str = ""
    names, point = ("bleu", "chrf"), 1.0

    @cached_property
    def _scorers(self) -> tuple[Any, Any]:
        return bleu_for(self.language), CHRF()

    def numbers(self, record: dict[str, Any]) -> Sequence[float]:
        texts = [record["prediction"]], list(zip(references(record)))
        return [count for each in self._scorers for count in each._extract_corpus_statistics(*texts)[0]]

    def sums(self, numbers: np.ndarray) -> np.ndarray:
        return numbers.astype(float)

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        parts = zip(self.names, self._scorers, np.hsplit(totals, [10]), strict=True)
        return {
            name: np.array([scorer._compute_score_from_stats(row).score for row in counts.tolist()])
            for name, scorer, counts in parts
        }

    def by_example(self, numbers: np.ndarray) -> np.ndarray:
        """chrF: most sentences have a BLEU of about 0."""
        return self.scores(self.sums(numbers))["chrf"]

    def extremes(self, sums: np.ndarray) -> np.ndarray:
        """Both have the references' mean length."""
        words, characters = sums[:, 1].mean(), sums[:, 11::3].mean(axis=0)
        totals = np.maximum(words - np.arange(4), 0)
        return np.array(
            [[words, words, *right * totals, *totals, *np.outer(characters, [1, 1, right]).flat] for right in (0, 1)]
        )
