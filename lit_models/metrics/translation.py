"""sacreBLEU's corpus scores. They are functions of summed n-gram counts, so no text has to be kept or gathered."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from lit_models.handlers.records import Record
from lit_models.metrics.scorer import Scorer, references

log = logging.getLogger(__name__)

_CHINESE = ("cmn", "yue", "wuu", "lzh")
_WITHOUT_SPACES = ("th", "km", "lo", "my")
_BLEU_ORDERS = 4
_BLEU_COUNTS = 2 + 2 * _BLEU_ORDERS


def bleu_for(language: str) -> BLEU:
    """Return BLEU with the tokeniser that suits the target language."""
    tokenize = "char" if language in _WITHOUT_SPACES else None
    try:
        return BLEU(trg_lang="zh" if language in _CHINESE else language, tokenize=tokenize, force=True)
    except RuntimeError:
        advice = f"pip install 'sacrebleu[{language}]'"
        log.warning("BLEU counts characters, as its tokeniser for %s is missing: %s.", language, advice)
        return BLEU(tokenize="char", force=True)


def _scores_from_counts(metric: Any, counts: np.ndarray) -> np.ndarray:
    return np.array([metric._compute_score_from_stats(row).score for row in counts.tolist()])


@dataclass(frozen=True)
class TranslationScorer(Scorer):
    """An example's numbers are sacreBLEU's statistics for BLEU, and then those for chrF.

    BLEU's are the lengths of the prediction and the reference, the matches of each order, and the predicted n-grams of
    each order. chrF has three for each order: the predicted n-grams, those of the reference, and the matches.
    """

    language: str = ""
    names = ("bleu", "chrf")
    point = 1.0

    @cached_property
    def _bleu(self) -> BLEU:
        return bleu_for(self.language)

    @cached_property
    def _chrf(self) -> CHRF:
        return CHRF()

    @cached_property
    def _reference_counts(self) -> set[int]:
        """How many references the scored examples have had."""
        return set()

    def numbers(self, record: Record) -> Sequence[float]:
        predictions = [record["prediction"]]
        reference_streams = [[reference] for reference in references(record)]
        self._reference_counts.add(len(reference_streams))
        (bleu_counts,) = self._bleu._extract_corpus_statistics(predictions, reference_streams)
        (chrf_counts,) = self._chrf._extract_corpus_statistics(predictions, reference_streams)
        return [*bleu_counts, *chrf_counts]

    def sums(self, numbers: np.ndarray) -> np.ndarray:
        return numbers.astype(float)

    def scores(self, totals: np.ndarray) -> dict[str, np.ndarray]:
        return {
            "bleu": _scores_from_counts(self._bleu, totals[:, :_BLEU_COUNTS]),
            "chrf": _scores_from_counts(self._chrf, totals[:, _BLEU_COUNTS:]),
        }

    def signature(self) -> str | None:
        if not self._reference_counts:
            return None
        if len(self._reference_counts) > 1:  # sacreBLEU has seen one example at a time. Its -1 means "var".
            self._bleu.num_refs = -1
            self._chrf.num_refs = -1
        return f"BLEU signature: {self._bleu.get_signature()}\nchrF signature: {self._chrf.get_signature()}"

    def by_example(self, numbers: np.ndarray) -> np.ndarray:
        """Return each sentence's chrF, since most sentences have a BLEU of about 0."""
        return _scores_from_counts(self._chrf, numbers[:, _BLEU_COUNTS:])

    def example_score(self, record: Record) -> float:
        return self._chrf.sentence_score(record["prediction"], references(record)).score / 100

    def extremes(self, sums: np.ndarray) -> np.ndarray:
        """Give both examples the mean length of the references."""
        words = sums[:, 1].mean()
        word_ngrams = np.maximum(words - np.arange(_BLEU_ORDERS), 0)
        character_ngrams = sums[:, _BLEU_COUNTS + 1 :: 3].mean(axis=0)
        examples = []
        for share_right in (0, 1):
            bleu_counts = [words, words, *(share_right * word_ngrams), *word_ngrams]
            chrf_counts = np.outer(character_ngrams, [1, 1, share_right]).flatten()
            examples.append([*bleu_counts, *chrf_counts])
        return np.array(examples)
