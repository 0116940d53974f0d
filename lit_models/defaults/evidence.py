"""Tells whether one short passage of a long document decides its labels, or the whole of it.

A passage is lost among the 500 other tokens of a full window, unless there are thousands of documents to learn from.
A topic or a tone, on the other hand, is best read in full windows.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from scipy import stats

from datamodules.encoding.answers import words_of

_PASSAGE_WORDS = 24
_KEYWORDS_A_LABEL = 5
_MIN_DOCUMENTS = 3
_SIGNIFICANCE = 1e-3
_MIN_REPEATS = 10
_MIN_SHARE_IN_ONE_PASSAGE = 0.5


class LabelledText(NamedTuple):
    """A training text with its classes or labels."""

    text: str
    labels: Sequence[str]


def _keywords(with_label: list[set[str]], in_documents: Counter[str], document_count: int) -> set[str]:
    """Return the words that most surely go with a label, by a binomial test on the documents that have them."""
    counts = Counter(word for words in with_label for word in words)
    common = [word for word, count in counts.items() if count >= _MIN_DOCUMENTS]
    if not common:
        return set()
    hits = [counts[word] - 1 for word in common]
    chances = stats.binom.sf(hits, [in_documents[word] for word in common], len(with_label) / document_count)
    surest = sorted(zip(chances.tolist(), common, strict=True))[:_KEYWORDS_A_LABEL]
    return {word for chance, word in surest if chance < _SIGNIFICANCE}


def _most_in_one_passage(positions: list[int]) -> int:
    return max(bisect_left(positions, start + _PASSAGE_WORDS) - number for number, start in enumerate(positions))


def is_local(documents: Sequence[LabelledText]) -> bool:
    """Return whether the keywords of a document's label mostly stand together, where it has more than one."""
    words = [words_of(document.text) for document in documents]
    vocabularies = [set(of_document) for of_document in words]
    in_documents = Counter(word for vocabulary in vocabularies for word in vocabulary)
    rows_of_label: dict[str, list[int]] = {}
    for row, document in enumerate(documents):
        for label in document.labels:
            rows_of_label.setdefault(label, []).append(row)

    shares_together = []
    for rows in rows_of_label.values():
        keywords = _keywords([vocabularies[row] for row in rows], in_documents, len(documents))
        for row in rows:
            positions = [position for position, word in enumerate(words[row]) if word in keywords]
            if len(positions) > 1:  # The first keyword is always together with itself.
                shares_together.append((_most_in_one_passage(positions) - 1) / (len(positions) - 1))
    if len(shares_together) < _MIN_REPEATS:
        return False
    return sum(shares_together) / len(shares_together) >= _MIN_SHARE_IN_ONE_PASSAGE
