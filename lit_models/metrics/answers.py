"""Scores of a short answer against all the right ones."""

import re
import string
from collections import Counter
from collections.abc import Sequence

import numpy as np

from lit_models.handlers.records import Record
from lit_models.metrics.scorer import Scorer, references

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(a|an|the)\b")


def _squad_words(text: str) -> list[str]:
    """Apply SQuAD's normalisation: lower case, and no punctuation or articles."""
    return _ARTICLE.sub(" ", text.lower().translate(_PUNCTUATION)).split()


def _literal_words(text: str) -> list[str]:
    return text.lower().translate(_PUNCTUATION).split() or text.split()


def _words_to_compare(prediction: str, answer: str) -> tuple[list[str], list[str]]:
    expected = _squad_words(answer)
    if answer and not expected:
        # "A" and "The The" normalise to nothing, which an empty prediction would match.
        return _literal_words(prediction), _literal_words(answer)
    return _squad_words(prediction), expected


def _f1(predicted: list[str], expected: list[str]) -> float:
    if not expected:  # The passage has no answer, as in SQuAD 2.
        return float(not predicted)
    common = (Counter(predicted) & Counter(expected)).total()
    return 2 * common / (len(predicted) + len(expected))


def exact_match(prediction: str, answers: Sequence[str]) -> float:
    """Return 1 if the prediction is one of the answers after SQuAD's normalisation, and otherwise 0."""
    pairs = (_words_to_compare(prediction, answer) for answer in answers)
    return float(any(predicted == expected for predicted, expected in pairs))


def word_f1(prediction: str, answers: Sequence[str]) -> float:
    """Return SQuAD's F1 of the words, against the answer that suits the prediction best."""
    return max(_f1(*_words_to_compare(prediction, answer)) for answer in answers)


def strict_match(prediction: str, answers: Sequence[str]) -> float:
    """Return 1 if the prediction is one of the answers but for case and outer spaces, and otherwise 0.

    SQuAD's normalisation would take 5 for -5, and 314 for 3.14.
    """
    return float(prediction.strip().casefold() in {answer.strip().casefold() for answer in answers})


class AnswerScorer(Scorer):
    """Gives the means of `exact_match`, `word_f1` and `strict_match`."""

    names = ("exact_match", "f1", "strict_match")
    yes_or_no = ("exact_match", "strict_match")

    def numbers(self, record: Record) -> Sequence[float]:
        prediction = record["prediction"]
        answers = references(record)
        return exact_match(prediction, answers), word_f1(prediction, answers), strict_match(prediction, answers)

    def example_score(self, record: Record) -> float:
        return word_f1(record["prediction"], references(record))


class AnswerSpanScorer(Scorer):
    """Gives the means of `word_f1` and `exact_match`. A third number says whether the question has no answer."""

    names = ("f1", "exact_match")
    yes_or_no = ("exact_match",)
    copies_input = False
    baseline_name = "giving no answer"

    def numbers(self, record: Record) -> Sequence[float]:
        prediction = record["prediction"]
        answers = references(record)
        return word_f1(prediction, answers), exact_match(prediction, answers), exact_match("", answers)

    def sums(self, numbers: np.ndarray) -> np.ndarray:
        return super().sums(numbers[:, :2])

    def baseline(self, numbers: np.ndarray) -> np.ndarray:
        return numbers[:, [2, 2, 2]]
