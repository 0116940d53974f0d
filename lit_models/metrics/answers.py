"""Scores of a short answer against all the right ones."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

from lit_models.metrics.scorer import Scorer, references

_PUNCTUATION = str.maketrans("", "", string.punctuation)


def _answer_words(text: str) -> list[str]:
    """SQuAD's normalisation: lower case, and no punctuation or articles."""
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_PUNCTUATION)).split()


def _score(prediction: str, answer: str) -> tuple[float, float]:
    predicted, expected = _answer_words(prediction), _answer_words(answer)
    if not answer:  # The passage has no answer, as in SQuAD 2.
        return float(not predicted), float(not predicted)
    if not expected:
        # "A" and "The The" normalise to nothing, which an empty prediction would match.
        predicted, expected = (
            text.lower().translate(_PUNCTUATION).split() or text.split() for text in (prediction, answer)
        )
    common = (Counter(predicted) & Counter(expected)).total()
    return float(predicted == expected), 2 * common / (len(predicted) + len(expected))


def answer_scores(prediction: str, answers: Sequence[str]) -> tuple[float, float]:
    """Exact match and word-overlap F1, each against the answer that suits it best."""
    exact, overlap = zip(*(_score(prediction, answer) for answer in answers), strict=True)
    return max(exact), max(overlap)


def strict_match(prediction: str, answers: Sequence[str]) -> float:
    """Equality but for case and outer spaces. SQuAD's rule takes 5 for -5, and 314 for 3.14."""
    return float(prediction.strip().casefold() in {answer.strip().casefold() for answer in answers})


class AnswerScorer(Scorer):
    """The three scores above."""

    names, yes_or_no = ("exact_match", "f1", "strict_match"), ("exact_match", "strict_match")

    def numbers(self, record: dict[str, Any]) -> Sequence[float]:
        texts = record["prediction"], references(record)
        return *answer_scores(*texts), strict_match(*texts)
