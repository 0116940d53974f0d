"""ROUGE, by Google's `rouge-score` with stemming. That reads only a to z, so other scripts get words of their own."""

from collections.abc import Sequence
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

import regex

from lit_models.metrics.scorer import Scorer, references

NAMES = {"rouge_l": "rougeL", "rouge1": "rouge1", "rouge2": "rouge2"}
"""Ours, and the library's."""
_WITHOUT_SPACES = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = regex.compile(rf"(?V1)[{_WITHOUT_SPACES}&&\p{{L}}]\p{{M}}*|[\p{{L}}\p{{N}}\p{{M}}--[{_WITHOUT_SPACES}]]+")


@cache
def _scorer(latin: bool) -> Any:
    from rouge_score import rouge_scorer, tokenizers

    words = SimpleNamespace(tokenize=lambda text: _WORD.findall(text.casefold()))
    return rouge_scorer.RougeScorer(NAMES.values(), tokenizer=tokenizers.DefaultTokenizer(True) if latin else words)


def _is_latin(text: str) -> bool:
    return text.isascii() or 2 * len(regex.findall(r"\p{Latin}", text)) > len(regex.findall(r"\p{L}", text))


@lru_cache(4096)  # A record is scored for the mean, for its interval and for the samples.
def _against(prediction: str, reference: str) -> Any:
    return _scorer(_is_latin(reference)).score(reference, prediction)


def rouge_scores(prediction: str, references: Sequence[str]) -> dict[str, float]:
    """Each F-measure, against the reference that suits it best."""
    found = [_against(prediction, reference) for reference in references]
    return {ours: float(max(each[theirs].fmeasure for each in found)) for ours, theirs in NAMES.items()}


class RougeScorer(Scorer):
    """The means of `rouge_scores`."""

    names = tuple(NAMES)

    def numbers(self, record: dict[str, Any]) -> Sequence[float]:
        return list(rouge_scores(record["prediction"], references(record)).values())
